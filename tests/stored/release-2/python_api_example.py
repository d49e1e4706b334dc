import exporters

[run] = exporters.read("examples/tiny-gpt2")
print(run.name, [entry.metrics["loss"] for entry in run.entries if "loss" in entry.keys])

for result in exporters.export("examples/tiny-gpt2", to="tensorboard", project="api", verify=True):
    print(result.status, result.points, result.location, result.error)
