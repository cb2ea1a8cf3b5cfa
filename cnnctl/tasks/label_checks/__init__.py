"""How `audit` looks for wrong targets, for each kind of target."""
