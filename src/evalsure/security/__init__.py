"""Security scenarios: cases, the simulated world, attackers and campaigns."""
