from eval.runs.progress import Work, progress_bar


def test_progress_follows_the_steps_of_questions_that_finish_together(capsys):
    work, shares = Work(10, 6), []
    with progress_bar(10, 0, dict, work) as bar:
        for stage in range(8):
            for _ in range(10):
                work.step(stage)
            shares.append(work.share())
            bar.refresh()
    assert shares == sorted(shares) and shares[2] == 0.5 and shares[-1] < 1
    assert any(" 50%" in line and "0/10" in line for line in capsys.readouterr().err.split("\r"))
    for _ in range(10):
        work.finish(8)
    assert work.share() == 1


def test_calls_that_are_partly_done_count_before_any_ends():
    assert Work(10, 1, lambda: 4.0).share() == 0.4


def test_questions_that_need_no_call_are_no_progress_on_the_others():
    work = Work(10, 1)
    for steps in [0] * 8 + [1]:
        work.finish(steps)
    assert work.share() == 0.5
