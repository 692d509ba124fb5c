"""What users have without tuning: cuBLAS, or else CLBlast. It runs in each final race, and cannot win it."""
