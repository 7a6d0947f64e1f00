"""A list's filter and page. They are in its URL, with what was typed sealed, so that no name ever is."""

from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import Depends, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from retigon_node.chart.facts import Step
from retigon_node.chart.standing import Reason
from retigon_node.findings import Outcome
from retigon_node.services.paging import Window
from retigon_node.store import referrals, reviews
from retigon_node.store.referrals import Showing
from retigon_node.web.access import AnyUser
from retigon_node.web.sealed import seal, unseal


class Choices(BaseModel):
    reason: Reason | Literal[""] = ""
    eye: Literal["R", "L", "unknown", ""] = ""
    outcome: Outcome | Literal["withdrawn", ""] = ""
    show: Showing | Step = Showing.OPEN
    urgent: bool = False
    page: int = Field(default=0, ge=0, le=10_000)


class Typed(Choices):
    text: str = Field(default="", max_length=200)


class Linked(Choices):
    q: str = Field(default="", max_length=2000)


@dataclass(frozen=True)
class Listing:
    chosen: Linked
    text: str

    def url(self, path: str, *, page: int = 0) -> str:
        """With the same filter."""
        values = self.chosen.model_copy(update={"page": page}).model_dump(mode="json", exclude_defaults=True)
        return f"{path}?{urlencode(values)}" if values else path

    @property
    def window(self) -> Window:
        return Window(self.chosen.page)

    @property
    def of_reviews(self) -> reviews.Wanted:
        return reviews.Wanted(text=self.text, reason=self.chosen.reason, eye=self.chosen.eye)

    @property
    def of_referrals(self) -> referrals.Wanted:
        return referrals.Wanted(text=self.text, showing=self.chosen.show, urgent=self.chosen.urgent)


def _listing(request: Request, chosen: Annotated[Linked, Query()], _: AnyUser) -> Listing:
    return Listing(chosen, unseal(request, "search", chosen.q) or "")


Listed = Annotated[Listing, Depends(_listing)]
Posted = Annotated[Typed, Form()]


def to_list(request: Request, typed: Typed) -> Response:
    """The answer to a list's own form."""
    text = typed.text.strip()
    chosen = Linked(**typed.model_dump(exclude={"text"}), q=text and seal(request, "search", text))
    return RedirectResponse(Listing(chosen, text).url(request.scope["path"], page=typed.page), 303)
