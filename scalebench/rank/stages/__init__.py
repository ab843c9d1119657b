"""The reader by stage: where its time goes, from samples of its stacks."""
