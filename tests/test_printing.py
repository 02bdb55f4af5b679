from treepolicy.printing import text_table


def test_columns_line_up_and_users_text_stays_text():
    table = text_table([("[bold]a[/] :smile:", 1.5, None), ("温度", 10, "x")], ("name", "n", "y"))
    assert table.splitlines() == [
        "name                  n  y",
        "[bold]a[/] :smile:  1.5",
        "温度                 10  x",
    ]


def test_a_long_cell_is_neither_wrapped_nor_cut():
    assert text_table([("word " * 99 + "end", 1)]) == "word " * 99 + "end  1"
