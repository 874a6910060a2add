"""Reading a shell script without running it. Where bash is installed, it is the oracle."""

import shutil
import subprocess

import pytest

from servesim.errors import InputError
from servesim.files.shell.statements import calls

VALID = [
    "show a \\\n  --b 1 \\\n--c=2\\\n3 # d",
    "# a comment \\\nshow 'a b' \"c d\" e\\ f '' $'g\\th' \"\\\"\\$\\n\"",
    'show a \\\n  `# why` \\\n  --b "x \\\ny"',
    'A=1; B=${A}x; export C=$B$A D; show $A "$B" ${C}y --x=$A --y="$A $B" $A:80 \'$A\'',
    'A=; show ${A:-2} "${A-3}" ${U:-a b} "${U:-a b}" ${U:=4} $U ${U:+--x $U} ${V:+y} "$A" $A',
    ': "${TP:=8}"; N=2; show $((TP / N)) $(( ($TP + 1) * 2 )) "${X:-$N}" ${X:-${Y:-5}}',
    'A="--a 1 \\\n  --b 2"; A+=" --c"; A="$A --d"; show $A "$A"',
    'A=(--a "b c"\n  # no\n  --d\n); A+=(e); E=(); show "${A[@]}" ${A[1]} "${E[@]}" "${A[*]}"',
    'N=3; show "{\\"n\\": $N}" \'{"n": \'$N\'}\' \'{"n":\'"$N"\'}\' {\\"n\\":1} "[1,${N}]"',
    'f() { local a=$1; shift; show "$a" "$@" ${2:-z}; }; f 1 "2 3"',
    "for i in $(seq 0 1) {5..6}; do show $((8000 + i)); done",
    "for ((i = 0; i < 2; i++)); do show $i; done",
    'A=2; if [ "$A" -gt 2 ]; then show a; elif [[ $A == 2* && -z "$U" ]]; then show b; fi',
    'A=b; case $A in a) show 1;; b|c) show 2;; *) show 3;; esac; [ -n "$A" ] && show 4 || show 5',
    "A=true; if $A; then show 1; fi; if ! $A; then show 2; fi; (( 2 > 1 )) && show 3",
    'N=2\ncat > f <<E\n  a: $N\n  b: "${U:-3}" \\$N\nE\nshow "$(cat f)"',
    "N=2\ncat <<E >f\n$N\na:\n  $N: 1\n\nE\ncat >>f <<-'E'\n\tb: $N\n\tE\nshow \"$(cat f)\"",
    'cat <<E | tee f >/dev/null\na:\n  b: 1\nE\nshow "$(cat f)"',
    'echo "a: 1" > f && echo -e "b:\\n  c: 2" >> ./f && show "$(cat f)"',
    'printf "%s\\n" "a: 1" "b: 2" > f; { echo c; echo d; } >> f; show "$(cat f)"',
    'A=$(cat <<E\n{"a": 1}\nE\n); show "$A"',
    "tee f <<<'a: 1'; show \"$(cat f)\"",
    "show a 2>log --b 1",
    "cd . && show a 2>log --b 1",
    "show a 2>&1 | tee log",
    "show -tp 2 -O3 --a.b=c x=y 0.5 -1 /a/b@c",
]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("script", VALID)
def test_words_are_those_that_bash_passes(script, tmp_path):
    recorder = "show() { printf '%s\\0' \"$@\" >>shown; printf '\\1' >>shown; }\n"
    subprocess.run([shutil.which("bash"), "-c", recorder + script], cwd=tmp_path, check=True)
    lines = (tmp_path / "shown").read_text().split("\1")[:-1]
    assert shown(script) == [line.split("\0")[:-1] for line in lines]


def shown(script):
    return [call.words[1:] for call in calls(script) if call.words[0] == "show"]


@pytest.mark.parametrize(
    "script",
    [
        "```bash\n$ show --a 1 \\\r\n  --b 2\r\n```",
        "show --a 1 \\  \n  --b 2 \\",
        "show --a 1 \\ # why\n  --b 2",
        "show --a 1 \\\n  # --c 3 \\\n  --b 2",
        "show --a 1  # why\n  --b 2",
        "show --a 1 \\\n\n  --b\N{NO-BREAK SPACE}2",
        "docker run -e B=2 image bash -lc 'show --a 1 --b $B'",
        "ssh host 'show --a 1 --b 2'",
    ],
)
def test_text_as_people_paste_it(script):
    assert shown(script) == [["--a", "1", "--b", "2"]]


def test_what_the_text_does_not_settle_stays_unknown(monkeypatch):
    monkeypatch.setenv("A", "1")
    script = 'if [ "$B" = 1 ]; then C=1; D=3; else C=2; D=3; fi; show $A $C $D $(nproc) <your-key>'
    assert shown(script) == [["$A", "$C", "3", "$(nproc)", "$your_key"]]


def test_nothing_is_run_or_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert calls("touch a; echo 1 > b; show $(touch c) `touch d`")[-1].files == {"b": "1\n"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("true\nshow 'a", "not valid shell near"),
        ("A=ab; " + "A=$A$A; " * 40, "too long"),
        ("for i in {1..999999999}; do :; done", "too long"),
        ("f() { f; }; f", "too deeply"),
    ],
)
def test_a_script_that_cannot_be_read_is_refused(script, message):
    with pytest.raises(InputError, match=message):
        calls(script)
