"""Prints prompts of a few narrow kinds, on which a drafter can be trained in minutes of one core's time."""

import itertools
import random

JOBS = "find_the_largest_number_in count_the_even_numbers_in add_up reverse sort remove_duplicates_from average "
JOBS += "find_the_smallest_number_in square_each_number_in count_the_zeros_in multiply_the_numbers_in"
COLLECTIONS = ["a list", "a list of integers", "a tuple", "an array", "a list of scores"]
NAMES = ["Ada", "Ben", "Chloe", "David", "Emma", "Frank", "Grace", "Henry", "Iris", "Jack", "Kate", "Leo"]
CITIES = ["Paris", "London", "Tokyo", "Berlin", "Madrid", "Rome", "Chicago", "Sydney"]
SKILLS = "cooking running writing painting swimming chess gardening photography singing reading cycling drawing coding"
LEARNERS = ["a beginner", "a student", "a child", "an adult"]


def prompts() -> list[str]:
    rng = random.Random(0)
    functions = itertools.product(["Write", "Give me"], JOBS.split(), COLLECTIONS)
    tips = itertools.product(["three", "five"], LEARNERS, SKILLS.split())
    made = [f"{verb} a Python function to {job.replace('_', ' ')} {what}." for verb, job, what in functions]
    made += [f"List {n} tips for {who} who is learning {skill}." for n, who, skill in tips]
    made += [
        f"Write a JSON object for {name}, aged {rng.randint(18, 80)}, who lives in {city}."
        for name, city in itertools.product(NAMES, CITIES)
    ]
    made += [f"Explain step by step how to add {11 + 7 * i % 80} and {rng.randint(11, 99)}." for i in range(74)]
    rng.shuffle(made)
    return made


if __name__ == "__main__":
    print("\n".join(prompts()))
