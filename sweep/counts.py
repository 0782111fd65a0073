"""The sweep's cases, and its counts as docs/model-types.md has them."""

CASES = ("add", "trim", "swap", "swap with another padding id")
VERDICTS = EXACT, REFUSED, WRONG = "exact", "refused", "wrong"


def counts_table(types):
    tried = [facts["verdicts"] for facts in types.values() if "verdicts" in facts]
    lines = ["| Change | Exact | Refused | Wrong | Could not be built |", "| --- " * 5 + "|"]
    for index, case in enumerate(CASES):
        found = [verdicts[index] for verdicts in tried if verdicts]
        counts = [*map(found.count, VERDICTS), len(tried) - len(found)]
        lines.append(f"| {case.capitalize()} | {' | '.join(map(str, counts))} |")
    return "\n".join(lines)
