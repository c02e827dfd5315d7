"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const checks = data.checks.map(([id, op, backend, dtype, state, used, precision, lines, command, picture]) => (
  { id, op, backend, dtype, state, used, precision, lines, command, picture }));
const PAGE = 40;
const SIGNS = { fail: "✖", known: "▲", pass: "✔", skip: "–" };
const ORDER = Object.keys(SIGNS);
const kindOf = (state) => ({ pass: "pass", known: "known", unsupported: "skip", unavailable: "skip", "not-judged": "skip" })[state] ?? "fail";
const FIRST_FINDINGS = 20;
let cell = null;
let finding = null;

// Strings become text nodes, never markup.
function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "path", "circle", "text", "rect", "title"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

const short = (x) => (x === 0 || (Math.abs(x) >= 0.01 && Math.abs(x) < 1e4) ? String(+x.toPrecision(3)) : x.toExponential(0));
const share = (used) => (used > 1 ? `${short(used)}×` : `${Math.round(used * 100)}%`);

function errorPlot({ across, points }) {
  const [width, height, left, right, top, bottom] = [420, 210, 46, 385, 26, 182];
  const xs = points.map((p) => p[0]).filter((x) => x !== null);
  const sizes = xs.map(Math.abs).filter(Boolean).sort((a, b) => a - b);
  // Inputs that span many decades get a logarithmic axis on each side of zero.
  const unit = sizes.at(-1) > 1e3 * sizes[sizes.length >> 2] ? sizes[0] : null;
  const warp = (x) => (unit ? Math.sign(x) * Math.max(Math.log10(Math.abs(x) || unit) - Math.log10(unit), 0) : x / (sizes.at(-1) || 1));
  const [low, high] = xs.length ? [Math.min(...xs), Math.max(...xs)] : [0, 1];
  const px = (x) => (x === null ? right + 20 : left + ((warp(x) - warp(low)) / (warp(high) - warp(low) || 1)) * (right - left));
  const logs = points.flatMap((p) => [p[1], p[2]]).filter((y) => y > 0).map(Math.log10);
  const [floor, ceiling] = logs.length ? [Math.floor(Math.min(...logs)), Math.ceil(Math.max(...logs) + 0.01)] : [-1, 0];
  const py = (y) => (y === null ? top - 14 : y > 0 ? bottom - ((Math.log10(y) - floor) / (ceiling - floor)) * (bottom - top) : bottom);
  const band = points.filter((p) => p[0] !== null).sort((a, b) => a[0] - b[0]).map((p) => `L${px(p[0])} ${py(p[2])}`).join("");
  const label = (x, y, anchor, text) => make("text", { x, y, "text-anchor": anchor }, text);
  const mark = ([x, error, , bad]) => (bad
    ? make("path", { d: `M${px(x) - 3} ${py(error) - 3}l6 6m0 -6l-6 6`, stroke: "var(--bad)", "stroke-width": 1.5 })
    : make("circle", { cx: px(x), cy: py(error), r: 1.8, fill: "var(--good)" }));
  return make("figure", {},
    make("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `error against ${across}` },
      make("path", { class: "band", d: `M${left} ${bottom}${band}V${bottom}Z`, fill: "var(--band)" }),
      make("path", { d: `M${left} ${top}V${bottom}H${right}`, fill: "none", stroke: "var(--faint)" }),
      ...points.map(mark),
      label(left - 5, bottom, "end", `1e${floor}`), label(left - 5, top + 6, "end", `1e${ceiling}`),
      label(left - 5, top - 11, "end", points.some((p) => p[1] === null) ? "NaN, ∞" : ""),
      label(left, bottom + 14, "start", short(low)), label(right, bottom + 14, "end", short(high)),
      label(right + 20, bottom + 14, "middle", xs.length < points.length ? "NaN, ∞" : ""),
      label((left + right) / 2, bottom + 22, "middle", across + (unit ? " (logarithmic)" : ""))),
    make("figcaption", {}, "Error of a sample of the elements. The shaded band is the tolerance; ✕ is outside it."));
}

function errorMap({ shape, rows }) {
  const side = Math.min(16, Math.floor(320 / rows[0].length));
  const tall = Math.max(side, 8);
  const cells = rows.flatMap((row, y) => [...row].map((digit, x) => make("rect", {
    x: x * side, y: y * tall, width: side - 0.5, height: tall - 0.5,
    fill: digit === "0" ? "#eef1f4" : "var(--bad)", "fill-opacity": digit === "0" ? 1 : 0.5 + digit / 18,
  })));
  return make("figure", {},
    make("svg", { class: "map", width: rows[0].length * side, height: rows.length * tall, role: "img", "aria-label": "wrong elements" }, ...cells),
    make("figcaption", {}, `Dark cells hold wrong elements. Shape [${shape.join(", ")}], with the last axis across.`));
}

function graphPlot(nodes) {
  const [width, height, left, top, bottom] = [1200, 230, 46, 20, 205];
  const px = (index) => left + 6 + (index / Math.max(nodes.length - 1, 1)) * (width - left - 16);
  const py = (error) => bottom - (Math.min(Math.max(Math.log10(error), -10), 1) + 10) / 11 * (bottom - top);
  const marks = (key, shape) => nodes.map((node, i) => (node[key] > 1e-10 ? `M${px(i)} ${py(node[key])}${shape}` : "")).join("");
  const paired = nodes.flatMap((node, i) => (node.from_the_original === null ? [] : [`${px(i)} ${py(node.from_the_original)}`]));
  const distance = paired.length ? `M${paired.join("L")}` : "";
  const culprits = nodes.flatMap((node, i) => (data.culprits.slice(0, 5).includes(node.node) ? [
    make("path", { class: "culprit", d: `M${px(i)} ${top}V${bottom}`, stroke: "var(--ink)", "stroke-dasharray": "3 3" }),
    make("text", { x: px(i), y: top - 6, "text-anchor": i > nodes.length / 2 ? "end" : "start" }, node.node)] : []));
  return make("figure", {},
    make("svg", { width, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "error along the graph" },
      make("path", { d: `M${left} ${top}V${bottom}H${width}`, fill: "none", stroke: "var(--faint)" }),
      ...[-9, -6, -3, 0].map((power) => make("text", { x: left - 5, y: py(10 ** power) + 3, "text-anchor": "end" }, `1e${power}`)),
      make("path", { d: marks("inherited", "m-2 0h4"), stroke: "var(--faint)", "stroke-width": 1.5 }),
      make("path", { class: "distance", d: distance, fill: "none", stroke: "var(--bad)", "stroke-width": 1 }),
      make("path", { d: marks("kernel", "h0.01"), stroke: "var(--good)", "stroke-width": 4, "stroke-linecap": "round" }),
      make("path", { d: marks("graph", "m-4 -4l8 8m0 -8l-8 8"), stroke: "var(--bad)", "stroke-width": 2 }),
      ...culprits,
      make("text", { x: width / 2, y: bottom + 16, "text-anchor": "middle" }, `${nodes.length} nodes, in order`)),
    make("figcaption", {}, "Relative error along the graph:  – inherited from its inputs,  ● made by its kernel,  ✕ made by a change in the graph. The line is the distance from the original, if there is one."));
}

// Blue deepens up to the whole budget. A step beyond it is orange and bold.
function tokenMark([text, used], step, split) {
  const shown = (text || (used > 1 || step === split ? "·" : "")).replaceAll("\n", "↵\n");
  const title = `step ${step}: ${used === null ? "not compared" : `${share(used)} of its budget`}`;
  const mark = make("span", { title }, shown);
  mark.classList.toggle("over", used > 1);
  mark.classList.toggle("alone", used === null);
  mark.classList.toggle("split", step === split);
  if (used !== null && used <= 1) mark.style.background = `rgb(11 98 176 / ${0.5 * Math.sqrt(used)})`;
  return mark;
}

function textsRow({ where, cause, split, reference, candidate }) {
  const cellOfText = (tokens) => make("td", { dir: "auto" }, ...tokens.map((token, step) => tokenMark(token, step, split)));
  return make("tr", {}, make("th", { scope: "row" }, where, make("small", {}, cause)), cellOfText(reference), cellOfText(candidate));
}

function entry(check, open) {
  const kind = kindOf(check.state);
  const figures = [kind === "skip" || !check.used || (kind !== "pass" && check.used <= 1) ? "" : share(check.used), check.precision && `ran in ${check.precision}`];
  const node = make("details", {}, make("summary", {}, make("b", {}, `${SIGNS[kind]} ${check.state}`), check.id, " ",
    make("span", { class: "faint" }, figures.filter(Boolean).join(", "))));
  const fill = () => {
    if (node.children.length > 1) return;
    node.append(make("pre", {}, check.lines.join("\n") || "Within tolerance."));
    if (check.picture) node.append(make("div", { class: "figures" }, errorPlot(check.picture), errorMap(check.picture)));
    if (check.command) node.append(make("pre", { class: "command" }, check.command));
  };
  node.addEventListener("toggle", fill);
  if (open) { node.open = true; fill(); }
  return node;
}

function showList(visible) {
  const chosen = cell ? visible.filter((c) => c.op === cell.op && c.backend === cell.backend) : visible.slice();
  chosen.sort((a, b) => ORDER.indexOf(kindOf(a.state)) - ORDER.indexOf(kindOf(b.state)));
  byId("chosen").textContent = `${chosen.length} checks${cell ? ` of ${cell.op} on ${cell.backend}` : ""}, failures first`;
  byId("list").replaceChildren();
  byId("more").onclick = () => {
    const shown = byId("list").children.length;
    byId("list").append(...chosen.slice(shown, shown + PAGE).map((check, i) => entry(check, shown + i === 0)));
    byId("more").hidden = shown + PAGE >= chosen.length;
  };
  byId("more").onclick();
}

function cellOf(inCell, visible) {
  if (!inCell) return make("td");
  const kinds = groupBy(inCell, (check) => kindOf(check.state));
  const kind = ORDER.find((name) => kinds.has(name));
  const used = inCell.reduce((most, check) => Math.max(most, check.used), 0);
  const { op, backend } = inCell[0];
  const meter = make("span");
  meter.style.width = `${Math.min(used, 1) * 100}%`;
  const text = kind === "skip" ? "– n/a" : `${SIGNS[kind]} ${kinds.get(kind).length} ${kind === "pass" ? `· ${share(used)}` : kind}`;
  const button = make("button", { class: kind, title: `${inCell.length} checks; the worst uses ${share(used)} of its tolerance`,
    "aria-pressed": cell?.op === op && cell?.backend === backend }, text, kind === "skip" ? "" : make("span", { class: "meter" }, meter));
  button.onclick = () => {
    const wasChosen = button.getAttribute("aria-pressed") === "true";
    document.querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", false);
    button.setAttribute("aria-pressed", !wasChosen);
    cell = wasChosen ? null : { op, backend };
    showList(visible);
  };
  return make("td", {}, button);
}

function render() {
  const [verdict, dtype, search] = ["verdict", "dtype", "search"].map((id) => byId(id).value);
  const inScope = finding ? finding.checks.map((index) => checks[index]) : checks;
  const visible = inScope.filter((c) => (!verdict || c.state === verdict) && (!dtype || c.dtype === dtype) && c.id.includes(search));
  const backends = [...new Set(inScope.map((check) => check.backend))];
  const heads = backends.map((label) => make("th", {}, label.split(":")[0], make("small", {}, label.split(":").slice(1).join(":"))));
  const rows = [...groupBy(visible, (check) => check.op)].map(([op, ofOp]) => {
    const cells = groupBy(ofOp, (check) => check.backend);
    return make("tr", {}, make("th", { scope: "row" }, op), ...backends.map((backend) => cellOf(cells.get(backend), visible)));
  });
  byId("matrix").replaceChildren(make("thead", {}, make("tr", {}, make("th"), ...heads)), make("tbody", {}, ...rows));
  showList(visible);
}

// There is one explorer. It moves under the finding that is open, and shows every check while none is.
function findingRow(one) {
  const button = make("button", { class: "finding", "aria-expanded": false },
    make("b", {}, one.title), make("span", {}, one.subtitle), make("code", {}, one.example));
  const row = make("li", {}, button);
  button.onclick = () => {
    document.querySelector("[aria-expanded=true]")?.setAttribute("aria-expanded", false);
    finding = finding === one ? null : one;
    cell = null;
    button.setAttribute("aria-expanded", finding === one);
    (finding ? row : byId("everything")).append(byId("explorer"));
    for (const id of ["verdict", "dtype", "search"]) byId(id).value = "";
    render();
    button.scrollIntoView({ block: "nearest" });
  };
  return row;
}

function showFindings() {
  byId("findings").hidden = !data.findings.length;
  byId("ranked").append(...data.findings.slice(0, FIRST_FINDINGS).map(findingRow));
  const more = byId("all-findings");
  more.textContent = `Show all ${data.findings.length} findings`;
  more.hidden = data.findings.length <= FIRST_FINDINGS;
  more.onclick = () => {
    byId("ranked").append(...data.findings.slice(FIRST_FINDINGS).map(findingRow));
    more.hidden = true;
  };
}

byId("summary").textContent = `opdiff · ${data.summary}`;
byId("about").textContent = data.about.filter(Boolean).join(" · ");
byId("notes").append(...data.notes.map((note) => make("li", {}, note)));
if (data.nodes.length) byId("graph").append(graphPlot(data.nodes));
byId("texts").hidden = !data.texts.length;
byId("pairs").append(...data.texts.map(textsRow));
byId("notes").hidden = !data.notes.length;
for (const [id, key] of [["verdict", "state"], ["dtype", "dtype"]]) {
  const options = [...groupBy(checks, (check) => check[key])].map(([value, group]) => make("option", { value }, `${value} (${group.length})`));
  byId(id).append(make("option", { value: "" }, "all"), ...options);
}
for (const id of ["verdict", "dtype", "search"]) byId(id).addEventListener("input", render);
showFindings();
render();
