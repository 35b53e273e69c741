"""The stored forms of users' data: a benchmark's folder, its splits and its labels."""
