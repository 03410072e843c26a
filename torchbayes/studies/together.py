"""problem=studies: the seven studies in one report."""

from torchbayes.report.result import Result


def together(results: dict[str, Result]) -> Result:
    answer = f"{len(results)} studies of how data can choose its own model, each worded from the numbers of this run."
    return Result("torchbayes studies", answer, parts=results)
