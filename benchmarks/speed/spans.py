"""POST /api/guard on SQLite, with spans of our own and without."""

from benchmarks.speed.load import Contestant, alternate, median, ratio
from benchmarks.speed.rig import Figures, Rig, show
from benchmarks.speed.traffic import Sessions
from tests.tracing.collector import Collector, TracedServer


def measure(rig: Rig) -> Figures:
    collector = rig.enter_context(Collector())
    # Soon enough that a slice pays for sending its own spans.
    sending = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
    contestants = {}
    for name, variables in (("without spans", {}), ("with spans", sending)):
        server = rig.enter_context(TracedServer(variables, data_dir=rig.folder()))
        key = server.new_app(max_requests_per_second=10**6, budget={"app_daily_usd": 100_000}).key
        contestants[name] = Contestant(server.port, Sessions(key, 100, 20, True), [server.process.pid])
    alternate(contestants, 1, 32, requests=2000)
    slices = alternate(contestants, rig.rounds, 32, requests=1000)
    for name in contestants:
        show(name, 1e6 / median(slices[name], "per_cpu_second"), "CPU-µs/request")
    show("spans received", len(collector.spans))
    return {"spans_vs_none": ratio(slices["with spans"], slices["without spans"], "per_cpu_second")}
