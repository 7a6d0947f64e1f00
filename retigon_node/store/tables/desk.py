"""What the clinic's desk keeps beside the chart: the search index, corrected notes and blind labels."""

from sqlalchemy import Column, Double, ForeignKey, Index, Table, Text, UniqueConstraint

from retigon_node.store.tables.chart import cases, referrals, reviews
from retigon_node.store.tables.columns import Key, Sorted, link, metadata, required, table, where

name_words = Table(  # Every word under which `store.names` files a name.
    "name_words",
    metadata,
    Column("identity_id", Key, ForeignKey("identities.id", ondelete="CASCADE"), primary_key=True),
    Column("word", Sorted, primary_key=True),
    Index(None, "word", "identity_id"),
    sqlite_with_rowid=False,
)

further_accessions = table(  # Those after the first, which the visit holds itself.
    "further_accessions",
    link("visit_id", "visits"),
    required("accession_search", Sorted, index=True),
    UniqueConstraint("visit_id", "accession_search"),
)

earlier_notes = table(  # What a referral's step said until someone corrected it.
    "earlier_notes",
    link("step_id", "referral_steps", index=True),
    required("note", Text),
    required("diagnosis", Text),
    required("corrected_by", Text),
    required("corrected_at", Double),
)

labels = table(  # The cases drawn for blind labelling. A label is no fact of the chart.
    "labels",
    Column("case_id", Key, ForeignKey("cases.id"), nullable=False, unique=True),
    Column("label", Text),
    Column("reader", Text),  # Who gave the label or, until `claim_until`, is about to.
    Column("claim_until", Double),
    Column("labelled_at", Double),
)

Index("ix_reviews_claimant", reviews.c.claimant, **where("closed_at IS NULL AND claimant IS NOT NULL"))
Index("ix_cases_audit", cases.c.id, **where("audit"))
Index("ix_referrals_step", referrals.c.step, referrals.c.overruled)
