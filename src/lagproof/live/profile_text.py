"""Formats a lag profile for the terminal."""

from lagproof.live.profile import Profile, Spread

_NODES_SHOWN = 5


def to_text(profile: Profile) -> str:
    paths = {"Service": profile.service, "--url": profile.ingress}
    lines = [
        f"Route lag in context {profile.context}, from {profile.nodes:,} of "
        f"{profile.cluster_nodes:,} nodes, in seconds",
        "",
        f"{'':38}{'least':>7}{'median':>8}{'90%':>8}{'most':>8}{'samples':>9}",
    ]
    for path, lags in paths.items():
        if lags:
            lines.append(_row(f"{path}: a deleted pod was reached for", lags.removal))
            lines.append(_row(f"{path}: a new pod was reached after", lags.addition))
    lines += ["", "Slowest nodes to drop a deleted pod"]
    lines += [f"{each.max_s:7.2f} s  {each.node}" for each in profile.slowest_nodes]
    if missed := list(profile.unmeasured.items()):
        lines += ["", f"Not measured to the end, and perhaps slower: {len(missed)} of the nodes"]
        lines += [f"  {node}: {why}" for node, why in missed[:_NODES_SHOWN]]
    hook = f"lifecycle: {{preStop: {{sleep: {{seconds: {profile.recommended_sleep_s}}}}}}}"
    lines += [
        "",
        f"Recommended: `{hook}`",
        "  terminationGracePeriodSeconds must cover that and your longest request.",
    ]
    return "\n".join(lines)


def _row(title: str, spread: Spread) -> str:
    figures = f"{spread.min_s:7.2f}{spread.median_s:8.2f}{spread.p90_s:8.2f}{spread.max_s:8.2f}"
    return f"{title:38}{figures}{spread.samples:9,}"
