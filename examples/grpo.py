"""Reward a language model for varied answers: ``python examples/grpo.py [STEPS]``.

GRPO samples several completions of each prompt, and moves towards those that score above their
group. A completion's rarity within its group is therefore a reward for differing from the others.
Alone it would also reward nonsense, so in real use put it beside a reward for quality.

It needs ``pip install trl sentence-transformers``, and runs on a CPU.
"""

import sys
import tempfile

import numpy as np
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import diversa as dv

ROLLOUTS = 8
THINGS = ["animal", "colour", "city", "fruit", "sport", "book", "song", "tree"]


def main(steps: int) -> None:
    def diversity(prompts: list[str], completions: list[str], **_: object) -> list[float]:
        """From 0 for an empty one, or one of eight that say the same, to ln 8."""
        return np.log(dv.rarity(completions, groups=prompts, kernel="meaning")).tolist()

    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            num_generations=ROLLOUTS,
            # A reward function sees one process's batch, which must hold whole groups.
            per_device_train_batch_size=2 * ROLLOUTS,
            max_completion_length=6,
            temperature=0.5,
            learning_rate=2e-5,
            bf16=False,
            gradient_checkpointing=False,
            dataloader_pin_memory=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        trainer = GRPOTrainer(
            model="distilbert/distilgpt2",
            reward_funcs=diversity,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": [f"My favourite {x} is" for x in THINGS]}),
        )
        trainer.train()
    rewards = [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]
    print("Mean reward by step:", *(f"{reward:.2f}" for reward in rewards))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 12)
