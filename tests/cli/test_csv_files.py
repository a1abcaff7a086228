import csv

from anesim.cli.csv_files import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-x": "'-x",
        "-1+A1": "'-1+A1",
        **{number: number for number in ("-2.5", "-25%", "-1.5E-03", "-1,5", "+3")},
        "\n=1": "'\n=1",
        "\t+x": r"\t+x",
        'a,"b"\r\nc\udc80': 'a,"b"\\r\nc\\udc80',
        "3×3": "3×3",
        -1.5: "-1.5",
        None: "",
    }
    write_csv(tmp_path / "t.csv", ["header"], [cells])
    with open(tmp_path / "t.csv", encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [["header"], list(cells.values())]
