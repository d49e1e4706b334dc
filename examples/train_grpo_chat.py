"""Trains examples/grpo-chat: a tiny, untrained GPT-2 learns by GRPO to answer a chat briefly, and with vowels.

pip install trl
python train_grpo_chat.py grpo-chat
"""

import sys

from datasets import Dataset
from train_grpo import letter_tokenizer, vowels
from transformers import GPT2Config, GPT2LMHeadModel, set_seed
from trl import GRPOConfig, GRPOTrainer

ANIMALS = ("cat", "dog", "owl", "cow", "fox", "hen", "bee", "ram")


def melody(completions, **others):
    return vowels([messages[0]["content"] for messages in completions])


def brevity(completions, **others):
    return [1 / (4 + len(messages[0]["content"])) for messages in completions]


def chat(animal):
    return [{"role": "system", "content": "sing"}, {"role": "user", "content": f"what does the {animal} say"}]


def train(output_dir):
    set_seed(0)
    config = GPT2Config(vocab_size=27, n_positions=64, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained("tiny-gpt2")
    tokenizer = letter_tokenizer()
    tokenizer.chat_template = "{% for message in messages %}{{ message.content | replace(' ', '') }}{% endfor %}"
    arguments = GRPOConfig(
        output_dir,
        learning_rate=0.01,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=8,
        num_generations=8,
        max_completion_length=16,
        max_steps=30,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=15,
        log_completions=True,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
    )
    prompts = Dataset.from_dict({"prompt": [chat(animal) for animal in ANIMALS]})
    held_out = Dataset.from_dict({"prompt": [chat("yak"), chat("elk")]})
    trainer = GRPOTrainer("tiny-gpt2", [melody, brevity], arguments, prompts, held_out, processing_class=tokenizer)
    trainer.train()
    trainer.save_state()
    trainer.save_model()


if __name__ == "__main__":
    train(sys.argv[1])
