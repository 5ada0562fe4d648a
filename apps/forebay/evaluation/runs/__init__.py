"""`forebay eval runs`: replays recorded agent runs, and compares the prompts that each method would have sent."""
