from tests.support.office import ANA, JOB, Office


def tables(schema, count):
    return [f"c.{schema}.t{number}" for number in range(count)]


def test_a_sweep_is_counted_in_full_after_thousands_of_objects():
    office = Office(20, people=0, jobs=1).add(JOB, 0, 6, 9000, 600, tables("old", 9000))
    office.add(JOB, 12, 14, 50, tables=tables("old", 50))
    (alert,) = office.add(JOB, 19, 14, 50, tables=tables("new", 50)).alerts()
    assert (alert.details["signals"], alert.details["seen"]) == (["sweep"], 50)


def test_a_clerk_s_new_files_are_normal_and_a_sweep_among_them_is_not():
    office = Office(0)
    for day in range(30):
        count = office.rng.randint(60, 120)
        office.add(ANA, day, 9, count, 480, tables(f"d{day}", count))
    office.add(ANA, 29, 14, 50, tables=tables("new", 50))
    assert [(day, signal) for _, day, signal, *_ in office.found()] == [(29, "sweep")]


def test_every_table_that_an_event_names_counts():
    office = Office(12, people=0, jobs=1).add(JOB, 11, 14, 1, more_objects=tables("new", 40))
    (alert,) = office.alerts()
    assert (alert.details["signals"], alert.details["seen"]) == (["sweep"], 40)


def test_objects_are_forgotten_after_months_without_a_read():
    office = Office(0)
    for day in range(112):
        office.add(JOB, day, 2, 60)
    office.add(JOB, 0, 9, 60, tables=tables("once", 30) + tables("quarterly", 30))
    office.add(JOB, 92, 9, 30, tables=tables("quarterly", 30))
    assert office.add(JOB, 111, 9, 30, tables=tables("once", 30)).found() == [(JOB, 111, "sweep")]
