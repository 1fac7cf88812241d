"""Generated graphs as databases have them: mostly one-valued relations, of which some follow from others."""

import random


def generate_company(rng, size):
    """Employees in departments with managers and offices, and products with suppliers."""
    countries = [f"country {index}" for index in range(5)]
    city_country = {f"city {index}": rng.choice(countries) for index in range(12)}
    cities, facts = (
        list(city_country),
        [(city, "in country", country) for city, country in city_country.items()],
    )
    departments = {
        f"department {index}": (f"manager {index}", rng.choice(cities)) for index in range(3 + size // 25)
    }
    for department, (manager, city) in departments.items():
        facts += [
            (department, "office in", city),
            (manager, "heads", department),
            (manager, "reports to", "director"),
        ]
    for index in range(size):
        person, department = f"employee {index}", rng.choice(list(departments))
        manager, city = departments[department]
        facts += [(person, "works in", department), (person, "reports to", manager)]
        facts += [(person, "lives in", city if rng.random() < 0.7 else rng.choice(cities))]
        facts += [(person, "has grade", f"grade {rng.randrange(5)}")]
        facts += [
            (person, "has skill", f"skill {skill}") for skill in rng.sample(range(20), rng.randint(1, 3))
        ]
    suppliers = {f"supplier {index}": (rng.choice(countries), f"category {index % 6}") for index in range(14)}
    facts += [(supplier, "based in", country) for supplier, (country, _) in suppliers.items()]
    for index in range(size // 2):
        product, supplier = f"product {index}", rng.choice(list(suppliers))
        category = suppliers[supplier][1] if rng.random() < 0.8 else f"category {rng.randrange(6)}"
        facts += [(product, "supplied by", supplier), (product, "has category", category)]
    return facts


def generate_library(rng, size):
    """Books with an inverse pair of relations, and attributes that mostly follow the author."""
    authors = {
        f"author {index}": (f"language {rng.randrange(6)}", f"genre {rng.randrange(8)}")
        for index in range(size // 4)
    }
    facts = [(author, "born in", f"town {rng.randrange(15)}") for author in authors]
    for index in range(size):
        book, author = f"book {index}", rng.choice(list(authors))
        language, genre = authors[author]
        facts += [(book, "written by", author), (author, "wrote", book), (book, "in language", language)]
        facts += [(book, "has genre", genre if rng.random() < 0.6 else f"genre {rng.randrange(8)}")]
        facts += [(book, "published by", f"publisher {rng.randrange(7)}")]
        if index and rng.random() < 0.3:
            facts += [(book, "sequel of", f"book {index - 1}")]
    return facts


def generate_university(rng, size):
    """Students and courses, with a symmetric relation, optional ones and a few wrong second values."""
    faculties = [f"faculty {index}" for index in range(4)]
    professors = {f"professor {index}": rng.choice(faculties) for index in range(4 + size // 12)}
    courses = {f"course {index}": rng.choice(list(professors)) for index in range(size // 4)}
    facts = [(professor, "member of", faculty) for professor, faculty in professors.items()]
    for index, (course, professor) in enumerate(courses.items()):
        facts += [(course, "taught by", professor), (course, "offered by", professors[professor])]
        facts += [
            (course, "requires", f"course {other}") for other in rng.sample(range(index), min(index, 2))
        ]
    for index in range(size):
        student, advisor = f"student {index}", rng.choice(list(professors))
        facts += [(student, "advised by", advisor), (student, "enrolled in", professors[advisor])]
        facts += [(student, "citizen of", f"country {min(rng.randrange(9), rng.randrange(9))}")]
        facts += [(student, "takes", course) for course in rng.sample(list(courses), 2)]
        if index % 2 and rng.random() < 0.5:
            facts += [
                (student, "roommate of", f"student {index - 1}"),
                (f"student {index - 1}", "roommate of", student),
            ]
        if rng.random() < 0.4:
            facts += [(student, "holds", f"scholarship {rng.randrange(3)}")]
        if rng.random() < 0.02:
            facts += [(student, "enrolled in", rng.choice(faculties))]
    return facts


GENERATORS = {"company": generate_company, "library": generate_library, "university": generate_university}


def generate_graph(name, size, seed):
    """Return the distinct facts of one generator, for `size` main entities."""
    return list(dict.fromkeys(GENERATORS[name](random.Random(seed), size)))
