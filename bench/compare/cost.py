"""The table of what Sideband costs with its default settings."""

import fixed_cost
import sample_cost
import service_cost

ROWS = {"sample": sample_cost.whole_sample, "naming": sample_cost.named_stack,
        "redis": service_cost.redis, "latency": service_cost.latency,
        "postgres": service_cost.postgres_throughput, "switching": service_cost.switching,
        "brief": fixed_cost.brief_program, "idle": fixed_cost.idle}


def run(build: str, names: tuple[str, ...] = tuple(ROWS)) -> None:
    print("| Measure | Root | Ordinary user | Bare against bare |\n|---|---|---|---|")
    for name in names:
        for row in ROWS[name](build):
            print("|", " | ".join((*row, "", "")[:4]), "|", flush=True)
