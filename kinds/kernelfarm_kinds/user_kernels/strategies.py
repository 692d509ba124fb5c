"""Which of our searches takes the place of each of Kernel Tuner's strategies."""

_GUIDED = (
    *("adaptive_tabu_greywolf", "basinhopping", "bayes_opt", "diff_evo", "dual_annealing", "firefly_algorithm"),
    *("genetic_algorithm", "greedy_ils", "greedy_mls", "hybrid_vndx", "minimize", "mls", "nsga2", "nsga3"),
    *("ordered_greedy_mls", "pso", "pyatf_strategies", "simulated_annealing", "skopt"),
)
SEARCH_OF_STRATEGY = {"brute_force": "exhaustive", "random_sample": "random"} | dict.fromkeys(_GUIDED, "model")
