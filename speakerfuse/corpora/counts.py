"""Comparison of the counts found in a corpus release with the published counts."""


def compare_counts(
    title: str, actual_counts: dict[str, int], published_counts: dict[str, int]
) -> list[str]:
    """Print a table of both counts. Return a note for the results if they differ, else []."""
    actual_counts = actual_counts | {
        name: 0 for name in published_counts if name not in actual_counts
    }
    width = max(map(len, [title, *actual_counts]))
    print(f"{title:<{width}}  {'found':>7}  {'published':>9}")
    for name, count in actual_counts.items():
        published_text = f"{published_counts[name]:,}" if name in published_counts else "-"
        print(f"{name:<{width}}  {count:>7,}  {published_text:>9}")
    mismatches = [
        f"{name} {actual_counts[name]:,}, not {count:,}"
        for name, count in published_counts.items()
        if actual_counts[name] != count
    ]
    if not mismatches:
        return []
    return [f"The counts are not those published for {title}: {'; '.join(mismatches)}."]
