"""Recommend films to all users in one batch, from their likes and the films' genres."""

import random

from kge_pyg import KnowledgeGraph, fit

random.seed(0)
GENRES = ["comedy", "horror", "western", "musical", "noir"]
film_genres = {f"{genre} film {index}": genre for genre in GENRES for index in range(12)}
user_genres = {f"user {index}": random.choice(GENRES) for index in range(80)}  # Synthetic.
rows = [(film, "genre", genre) for film, genre in film_genres.items()]
rows += [
    (user, "likes", film)
    for user in user_genres
    for film in film_genres
    if random.random() < (0.6 if film_genres[film] == user_genres[user] else 0.01)
]

model = fit(KnowledgeGraph.from_rows(rows, target="likes"), preset="fast", refit=True)
recommendations = model.predict(
    queries=[(user, "likes", "?") for user in user_genres], top=2, tail_candidates=list(film_genres)
)
matches = [
    film_genres[film] == user_genres[user] for user, film in recommendations.select("head", "tail").rows()
]
print(f"{sum(matches) / len(matches):.0%} of {len(matches)} recommendations match their user's genre")

prediction = model.predict("user 0", "likes", top=1, explain=True).row(0, named=True)
print(f"user 0 may like {prediction['tail']} ({prediction['probability']:.2f}), because:")
for reason in prediction["explanation"]:
    print(f"  {reason['path']}: {reason['share']:.0%} of {reason['pairs']} such pairs")
