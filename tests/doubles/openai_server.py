"""A double of the servers that need a GPU: a transformers model behind the dialects of vLLM, SGLang and trtllm-serve.

`plain` is OpenAI's API with nothing added. It listens on loopback only.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

OWNERS = {"vllm": "vllm", "sglang": "sglang", "trtllm-serve": "tensorrt_llm", "plain": "someone"}
TRTLLM_FIELDS = {"model", "prompt", "messages", "temperature", "max_tokens", "logprobs", "top_logprobs"}
TRTLLM_FIELDS |= {"include_stop_str_in_output", "repetition_penalty", "min_tokens"}


class Double:
    def __init__(self, model, tokenizer, dialect="vllm", processor=None, **defaults):
        self.model, self.tokenizer, self.dialect, self.processor = model, tokenizer, dialect, processor
        self.defaults = defaults
        self.requests = []
        self.intercept = lambda handler, body: False
        """A test's own answer to a request. It returns whether it gave one."""
        self.change_reply = lambda reply: None
        self.lock = threading.Lock()

    def inputs(self, body):
        if "prompt" in body:
            return {"input_ids": self.tokenizer(body["prompt"], return_tensors="pt").input_ids}
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return (self.processor or self.tokenizer).apply_chat_template(body["messages"], **options)

    def shown(self, token, body):
        as_an_id = self.dialect == "vllm" and body.get("return_tokens_as_token_ids")
        return f"token_id:{token}" if as_an_id else self.tokenizer.decode([token])

    def logprobs(self, body, tokens, rows, tops):
        if "prompt" in body:
            return {
                "tokens": [self.shown(token, body) for token in tokens],
                "token_logprobs": [row[token] for token, row in zip(tokens, rows)],
                "top_logprobs": [{self.shown(one, body): row[one] for one in top} for top, row in zip(tops, rows)],
            }

        def entry(token, row):
            text = self.shown(token, body)
            return {"token": text, "logprob": row[token], "bytes": list(text.encode())}

        steps = zip(tokens, rows, tops)
        return {"content": [entry(t, row) | {"top_logprobs": [entry(o, row) for o in top]} for t, row, top in steps]}

    def reply(self, body):
        is_chat, inputs = "messages" in body, self.inputs(body)
        prompt = inputs["input_ids"][0].tolist()
        settings = self.defaults | {name: body[name] for name in ("repetition_penalty",) if name in body}
        wishes = {"output_logits": True, "output_scores": True, "return_dict_in_generate": True}
        with self.lock:
            made = self.model.generate(**inputs, max_new_tokens=body["max_tokens"], **wishes, **settings)
        tokens = made.sequences[0, len(prompt) :].tolist()
        scores = torch.cat(made.scores if self.dialect == "sglang" else made.logits).log_softmax(-1)
        count = body.get("top_logprobs" if is_chat else "logprobs")
        rows, tops = scores.tolist(), scores.topk(count or 0).indices.tolist()
        text = self.tokenizer.decode(tokens, skip_special_tokens=True) if body.get("detokenize", True) else ""
        choice = {"index": 0, "finish_reason": "stop" if tokens[-1] == self.tokenizer.eos_token_id else "length"}
        choice |= {"message": {"role": "assistant", "content": text}} if is_chat else {"text": text}
        choice["logprobs"] = self.logprobs(body, tokens, rows, tops) if count else None
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        reply = {"id": f"cmpl-{len(self.requests)}", "model": "tiny", "choices": [choice], "usage": usage}
        if self.dialect == "vllm" and body.get("return_token_ids"):
            choice["token_ids"] = tokens
            (reply if is_chat else choice)["prompt_token_ids"] = prompt
        if self.dialect == "sglang":
            choice["matched_stop"] = None
            if body.get("return_token_ids"):
                choice |= {"response_token_ids" if is_chat else "token_ids": tokens, "prompt_token_ids": prompt}
            if body.get("return_meta_info"):
                triples = [[[row[token], token, ""] for token in top] for row, top in zip(rows, tops)]
                choice["meta_info"] = {"output_top_logprobs": triples}
        if self.dialect == "trtllm-serve" and not body.get("detokenize", True):
            choice["token_ids"] = tokens
        self.change_reply(reply)
        return reply


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, document, **headers):
        data = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
        return True

    def do_GET(self):
        if self.path != "/v1/models":
            return self.answer(404, {"detail": "Not Found"})
        return self.answer(200, {"data": [{"id": "tiny", "owned_by": OWNERS[self.server.double.dialect]}]})

    def do_POST(self):
        double, data = self.server.double, self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(data) if "json" in self.headers["Content-Type"] else data
        double.requests.append((self.path, body))
        if double.intercept(self, body):
            return None
        if self.path not in ("/v1/completions", "/v1/chat/completions"):
            return self.answer(404, {"detail": "Not Found"})
        allowed = TRTLLM_FIELDS | ({"detokenize"} if "prompt" in body else set())
        if double.dialect == "trtllm-serve" and body.keys() - allowed:
            return self.answer(400, {"error": f"Extra inputs are not permitted: {body.keys() - allowed}"})
        return self.answer(200, double.reply(body))


@contextmanager
def serving(double):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.double = double
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
