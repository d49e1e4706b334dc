import exporters

for result in exporters.export("examples/tiny-gpt2", to="tensorboard", verify=True):
    print(result.run, result.status, result.location)
