"""Create the queue."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("key_digest", sa.Text, unique=True),
        sa.Column("job_digest", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("max_memory", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("cancel_requested", sa.Boolean, nullable=False),
        *(
            sa.Column(name, sa.Integer, nullable=False)
            for name in ("attempt", "cleared", "crashes")
        ),
        sa.Column("publishing", sa.Boolean, nullable=False),
        sa.Column("lease_until", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("started_at", "finished_at")),
        sa.Column("output_stamp", sa.Text),
        *(
            sa.Column(name, sa.JSON)
            for name in ("progress", "source", "output", "last_crash", "error", "report")
        ),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')",
            name="known_status",
        ),
        sqlite_autoincrement=True,
    )
    running = sa.text("status = 'running'")
    op.create_index("jobs_by_status", "jobs", ["status", "position"])
    op.create_index("jobs_by_target", "jobs", ["target", "status"])
    op.create_index(
        "one_writer_per_target",
        "jobs",
        ["target"],
        unique=True,
        sqlite_where=running,
        postgresql_where=running,
    )
    op.create_table(
        "requests",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("base", sa.JSON, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("memory", sa.BigInteger, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
    )
