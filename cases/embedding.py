"""The rows of a table for some token ids."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import MANY, rounded
from opdiff.inputs import Draw, tensor
from opdiff.references import indexing


def variant(name: str, vocabulary: int, width: int, *shape: int, dtype: str = "int64") -> Variant:
    def ids(draw: Draw) -> Value:
        return draw.plant(draw.rng.integers(0, vocabulary, draw.shape), [vocabulary - 1, 0, 0])

    return Variant(name, table=tensor(vocabulary, width), ids=tensor(*shape, fill=ids, dtype=dtype))


embedding = Case(
    "embedding",
    lambda table, ids: indexing.gather(table, ids, 0),
    [
        variant("tokens", 4227, 5, 3, 11),
        variant("int32-ids", 67, 33, 23, dtype="int32").full(),
        variant("tiles", 263, 131, 2, 67).size(),
        variant("vocabulary", MANY, 8, 2, 131).size().full(),
    ],
    (inputs.normal, inputs.huge, inputs.nan),
)

embedding.torch(lambda torch, table, ids: torch.nn.functional.embedding(ids, table))
embedding.onnx(lambda op, table, ids: op.Gather(table, ids))
embedding.tensorflow(lambda tf, table, ids: tf.nn.embedding_lookup(table, ids))
embedding.tensorrt(lambda network, table, ids: network.add_gather(table, ids, 0).get_output(0))
embedding.tensorrt_llm(lambda functional, table, ids: functional.embedding(ids, table))


@embedding.fault
def ids_pass_through_float16(torch: Library, table: Value, ids: Value) -> Value:
    return table[rounded(torch, ids, "float16").clamp(max=len(table) - 1).long()]


@embedding.fault
def id_0_taken_for_padding(torch: Library, table: Value, ids: Value) -> Value:
    return torch.where(ids[..., None] == 0, 0.0, table[ids])


@embedding.fault
def as_a_product_with_one_hot_rows(torch: Library, table: Value, ids: Value) -> Value:
    """One NaN in the table then spoils its whole column."""
    return table[ids] + (0 * table).sum(0)
