"""problem=studies: the seven studies in one report."""

from torchbayes.report.result import Result


def together(results: dict[str, Result]) -> Result:
    answer = (
        f"{len(results)} studies of how data can choose its own model. They answer each part of MIT 6.867's problem "
        "set 4 and UBC CS 340's homework 4, in words that follow the numbers of this run."
    )
    caution = (
        "The questions are in our words. The splits and recordings differ from the courses', and so do the numbers."
    )
    return Result("torchbayes studies", answer, body=[caution], parts=results)
