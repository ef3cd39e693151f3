"""What the table `big.t` holds, and the errors of a statement that asks too much of it."""

ROWS = 1_000_000
PAD = "x" * 4000
PAST_A_LIMIT = {"53200", "54000"}
