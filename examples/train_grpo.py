"""Trains one run of examples/grpo-sweep: a tiny, untrained GPT-2 learns by GRPO to answer with vowels.

pip install trl
python train_grpo.py grpo-sweep/NAME LEARNING_RATE COMPLETIONS_A_STEP
"""

import string
import sys

from datasets import Dataset
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, set_seed
from trl import GRPOConfig, GRPOTrainer

STEPS = 60


def vowels(completions, **others):
    return [sum(letter in "aeiou" for letter in text) / 16 for text in completions]


def letter_tokenizer():
    vocabulary = {token: number for number, token in enumerate(["<end>", *string.ascii_lowercase])}
    letters = Tokenizer(models.WordLevel(vocabulary, unk_token="<end>"))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.Split(Regex("."), "isolated"), decoders.Fuse()
    settings = {"eos_token": "<end>", "pad_token": "<end>", "model_input_names": ["input_ids", "attention_mask"]}
    return PreTrainedTokenizerFast(tokenizer_object=letters, **settings)


def train(output_dir, learning_rate, completions):
    set_seed(0)
    config = GPT2Config(vocab_size=27, n_positions=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained("tiny-gpt2")  # TRL loads its reference model by name
    arguments = GRPOConfig(
        output_dir,
        learning_rate=learning_rate,
        beta=0.04,
        per_device_train_batch_size=completions,
        num_generations=8,
        max_completion_length=16,
        max_steps=STEPS,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
    )
    prompts = Dataset.from_dict({"prompt": [first + second for first in "abcd" for second in string.ascii_lowercase]})
    trainer = GRPOTrainer("tiny-gpt2", vowels, arguments, prompts, processing_class=letter_tokenizer())
    trainer.train()
    trainer.save_state()
    trainer.save_model()


if __name__ == "__main__":
    train(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
