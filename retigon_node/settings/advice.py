"""What a visit's recommendation asks of the referrer, in the site's own words."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from retigon_node.settings.fields import Section

MONTHS = "{months}"


def _tidy(wording: str) -> str:
    if unknown := set(re.findall(r"\{\w*\}", wording)) - {MONTHS}:
        raise ValueError(f"{min(unknown)} stands for nothing: the only placeholder is {MONTHS}")
    if not wording.strip():
        raise ValueError("the advice cannot be blank")
    return " ".join(wording.split())


Wording = Annotated[str, Field(max_length=300), AfterValidator(_tidy)]


class Advice(Section):
    """The wordings are named after the members of `Recommendation`."""

    recall_months: int = Field(default=12, ge=1, le=120)
    refer_urgently: Wording = "Arrange an examination by an ophthalmologist without delay."
    refer: Wording = "Arrange an eye examination, with eye pressure and visual fields."
    awaiting_review: Wording = "A clinician has yet to decide. Do not treat this as a normal result."
    retake: Wording = "Repeat the photographs, or refer if they cannot be improved."
    routine_recall: Wording = f"Screen again in {MONTHS} months, or sooner if there are symptoms."

    def wording(self, recommendation: str) -> str:
        """With the recall interval filled in."""
        wording: str = getattr(self, recommendation)
        return wording.replace(MONTHS, str(self.recall_months))
