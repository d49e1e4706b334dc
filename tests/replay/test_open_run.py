"""The calls that settle a doubt about a second writer, made between `write` and `commit`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from exporters.backends import Details, Entry, NewRun, Target
from exporters.backends.registry import usable_backend

FAMILY = "ab" * 8


def drive(kind, where, project):
    writer, onlooker = (usable_backend(kind).open(Target(where, project)) for _ in range(2))
    run = writer.create(NewRun("cd" * 10, "run", FAMILY, 1_700_000_000_000, {"record": "first"}))
    name = writer.metric_name("loss", ())
    writer.write(run, [Entry(step, 1_700_000_000_000 + step, (name,), (0.5,)) for step in (1, 2)], Details(), "step")
    [seen] = onlooker.find(FAMILY)
    records = [writer.reread_record(run, FAMILY)]
    writer.save(run, {"record": "second"})
    records += [writer.reread_record(run, FAMILY), onlooker.reread_record(seen, FAMILY)]
    points = [(point.step, point.value) for point in writer.read(run) if point.name == name]
    writer.commit(run, {"record": "last"}, 1_700_000_000_002)
    records.append(onlooker.reread_record(seen, FAMILY))
    return [record["record"] for record in records], points


def test_an_open_run_can_be_saved_and_read_and_others_see_its_record(tracker):
    # The clients change the environment, so they get a process of their own, as in an export.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        records, points = pool.submit(drive, tracker.kind, tracker.to.partition("=")[2], tracker.project).result(120)
    assert records == ["first", "second", "second", "last"]
    assert points == [(1, 0.5), (2, 0.5)]
