"""Decides, from what each worker reports of its dataset, whether the datasets are shards of one whole."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class Array(TypedDict):
    """What a worker reports of one array or list that its dataset reads."""

    rows: str  # a fingerprint that ignores their order
    order: str
    is_constant: bool  # all its rows are equal
    fits: bool  # it is as long as a shard
    is_long: bool  # it is longer than any shard
    like_equal_shard: bool  # it has the shape of a shard that is the same on all workers
    like_part_of_equal_shard: bool


class Report(TypedDict):
    """What a worker reports of its dataset."""

    has_shard: bool  # it reads a dataset that task.shard returned
    arrays: list[Array]
    ranges: list[list[int]]
    is_opaque: bool  # its rows come from Python code, or from something else that can't be looked into
    policy: str  # the name of its AutoShardPolicy


class Verdict(NamedTuple):
    """Whether the strategy must leave the dataset unsharded, and what the user must hear of that."""

    is_shard: bool
    notice: str = ""


_SET_POLICY = "in the dataset's tf.data.Options, set experimental_distribute.auto_shard_policy"


def different_wholes(where: str) -> str:
    return (
        f"task.shard was given different data on {where}, so the shards can overlap and miss rows. Give it the same "
        "rows in the same order on every worker: give each shuffle and random generator a seed, sort lists of files, "
        "and don't shard what is already a shard."
    )


def judge(reports: Sequence[Report]) -> Verdict:
    """The verdict on all workers' datasets. It does not depend on which worker asks."""
    arrays = [array for report in reports for array in report["arrays"]]
    everywhere = set.intersection(*({array["rows"] for array in report["arrays"]} for report in reports))
    same = [array for array in arrays if array["rows"] in everywhere]
    different = [array for array in arrays if array["rows"] not in everywhere]
    is_certain = any(report["has_shard"] for report in reports) or any(array["fits"] for array in different)
    if is_certain or different:
        return _judge_different(same, different, is_certain)
    if any(report["ranges"] != reports[0]["ranges"] for report in reports):
        return Verdict(True)
    return _judge_same(reports, same)


def _judge_different(same: list[Array], different: list[Array], is_certain: bool) -> Verdict:
    has_whole = any(not (a["fits"] or a["is_constant"] or a["like_part_of_equal_shard"]) for a in same)
    if has_whole and is_certain:
        return Verdict(
            True,
            "This dataset reads a shard, and also data that every worker has in full. The strategy shards neither, "
            "so every worker sees all of that data. Give both to task.shard, or neither.",
        )
    if has_whole:
        return Verdict(
            False,
            "Part of this dataset differs between the workers, and part does not. It is taken for the whole data, "
            "which the strategy shards. If it comes from task.shard, rows are left out: call task.shard last.",
        )
    if not is_certain and any(array["is_long"] for array in different):
        return Verdict(
            True,
            "This dataset differs between the workers, so it is taken for a shard, and each worker sees all of its "
            "own. If it is the whole data, each row is seen once by every worker: give it to task.shard.",
        )
    return Verdict(True)


def _judge_same(reports: Sequence[Report], same: list[Array]) -> Verdict:
    policy = reports[0]["policy"]
    if same and all(array["like_equal_shard"] for array in same):
        if all(array["is_constant"] for array in same):  # as with np.ones: no row differs from another
            return Verdict(True)
        return Verdict(
            True,
            "This dataset is the same on every worker, as was a shard of its shape. It is taken for that shard, and "
            "each worker sees all of it. If it is the whole data, give it to task.shard.",
        )
    is_opaque = any(report["is_opaque"] for report in reports)
    if policy == "OFF":
        return Verdict(is_opaque)
    if len({tuple(array["order"] for array in report["arrays"]) for report in reports}) > 1:
        return Verdict(
            False,
            "The workers hold this dataset's rows in different orders, so the parts that the strategy gives them "
            "overlap and miss rows. Give the shuffle a seed, and sort lists of files.",
        )
    if is_opaque and policy == "AUTO":
        return Verdict(
            False,
            "The strategy shards this dataset, and tfnb can't see whether its rows come from task.shard. If they do, "
            f"rows are left out: {_SET_POLICY} to OFF. If they don't, set it to DATA.",
        )
    return Verdict(False)


def judge_alone(report: Report) -> Verdict:
    """The verdict of a worker whose peers do not distribute a dataset in the same cell."""
    if report["has_shard"]:
        return Verdict(True)
    fits = any(array["fits"] for array in report["arrays"])
    if report["policy"] == "OFF":
        return Verdict(fits or report["is_opaque"])
    guess = "a shard, which the strategy leaves as it is" if fits else "the whole data, which the strategy shards"
    return Verdict(
        fits,
        f"By its length, this dataset is taken for {guess}. For tfnb to be sure, distribute it on all workers in "
        "one cell.",
    )


def judge_without_all(report: Report) -> Verdict:
    """The verdict when some worker has never called task.shard, and so leaves the sharding to the strategy."""
    if not (report["has_shard"] or any(array["fits"] for array in report["arrays"])):
        return Verdict(False)
    return Verdict(
        False,
        "Only some workers have called task.shard, so if this dataset is a shard, rows are left out or seen twice. "
        "Call it on all of them.",
    )
