"""`plait.Generator` gives a stream of random numbers apart from the global one."""

import plait


def test_a_generator_has_draws_of_its_own():
    plait.manual_seed(7)
    expected = [plait.randn((3,)).tolist(), plait.rand((2,)).tolist()]
    before = plait.get_random_state()
    generator = plait.Generator().manual_seed(7)
    assert plait.randn(3, generator=generator).tolist() == expected[0]
    state = generator.get_state()
    draw = plait.compile(lambda: plait.empty(2).uniform_(generator=generator))
    assert draw().tolist() == expected[1]
    assert draw().tolist() != expected[1]
    generator.set_state(state)
    assert draw().tolist() == expected[1]
    assert plait.get_random_state() == before


def test_a_generator_fixes_a_split():
    def split(seed):
        return plait.utils.data.random_split(
            range(20), [5, 15], plait.Generator().manual_seed(seed)
        )

    assert split(1)[0].indices == split(1)[0].indices != split(2)[0].indices


def test_a_checkpoint_holds_a_generator(tmp_path):
    generator, resumed = plait.Generator().manual_seed(-1), plait.Generator()
    plait.rand(1, generator=generator)
    plait.save_checkpoint(tmp_path / "run", generator=generator)
    plait.load_checkpoint(tmp_path / "run", generator=resumed)
    assert plait.rand(4, generator=resumed).equal(plait.rand(4, generator=generator))
