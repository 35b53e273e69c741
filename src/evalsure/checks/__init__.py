"""Tasks that check an evaluation, or ask what else a sign-off needs."""
