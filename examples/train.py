"""Trains a tiny GPT-2 on the CPU with no tracker attached, then replays the run into ./tensorboard.

    pip install torch transformers accelerate
    python examples/train.py [OUTPUT_FOLDER]

It has the settings of the run in tiny-gpt2/. It downloads nothing.
"""

import sys

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

import exporters

VOCABULARY = 64
LENGTH = 16


def counting(samples, stride):
    """Sequences such as 3, 4, 5, ... that a model can learn in seconds."""
    rows = ([(start + stride * place) % VOCABULARY for place in range(LENGTH)] for start in range(samples))
    return [{"input_ids": row, "labels": row} for row in rows]


def scores(prediction):
    """With a NaN and two names that MLflow refuses, as real metrics have."""
    guesses, truth = prediction.predictions[:, :-1], prediction.label_ids[:, 1:]
    best, best_ten = guesses.argmax(-1), guesses.argsort(-1)[..., -10:]
    f1 = [
        2 * ((best == token) & (truth == token)).sum() / ((best == token).sum() + (truth == token).sum())
        for token in set(truth.flat)
    ]
    return {
        "accuracy": float((best == truth).mean()),
        "f1 (macro)": float(sum(f1) / len(f1)),
        "recall@10": float((best_ten == truth[..., None]).any(-1).mean()),
        "pearson": float("nan"),
    }


def tiny_trainer(folder):
    set_seed(42)
    shape = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": LENGTH, "vocab_size": VOCABULARY}
    return Trainer(
        model=GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0)),
        args=TrainingArguments(
            output_dir=folder,
            learning_rate=0.005,
            max_steps=60,
            per_device_train_batch_size=8,
            logging_steps=5,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=20,
            include_num_input_tokens_seen=True,
            report_to="none",
            use_cpu=True,
        ),
        train_dataset=counting(200, stride=1),
        eval_dataset={"in": counting(24, stride=1), "out": counting(24, stride=3)},
        compute_metrics=scores,
    )


def main(folder="output/tiny-gpt2"):
    trainer = tiny_trainer(folder)
    trainer.save_metrics("train", trainer.train().metrics)
    trainer.save_model()
    trainer.save_state()  # without this, only the checkpoints have a trainer_state.json

    [result] = exporters.export(folder, to="tensorboard", verify=True)
    print(result.status, result.error or result.location)
    sys.exit(not result.ok)


if __name__ == "__main__":
    main(*sys.argv[1:])
