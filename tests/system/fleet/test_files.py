"""What a site's file declares, and `pipit provision`."""

import shutil
import tomllib

import pytest

from rig.pipit import Node
from rig.sasl import Login, can_log_in
from rig.shell import Shell

TEMPLATE = 'kafka = { listen = "0.0.0.0", allow_anonymous = true }\ncluster.size = 3\nwifi = { name = "{Town} shop", country = "CH" }\n'
SHEET = 'Name,Town,wifi.password\nshop1,Zürich,"a ""b"", c\\d;"\nShop2,Genève,12345678\n'


def test_each_revision_is_applied_once_and_deletes_nothing(pipit, tmp_path):
    node = Node(pipit, tmp_path, listeners={"sasl": {"allow_anonymous": "false"}})
    shell, file = Shell(pipit, bootstrap=node.address), tmp_path / "site.toml"
    node.command += ["--config", str(file)]

    def restart(text):
        node.kill()
        file.write_text(text)
        node.start()
        topics = {it["name"]: it["partitions"] for it in shell.json("topic list")}
        works = [word for word in ("first", "second") if can_log_in(node.listeners["sasl"], Login("till", word))]
        return topics, works, [it["text"] for it in shell.json("status")["problems"] if it["kind"] == "declaration"]

    def user(password):
        return f'[user.till]\npassword_hash = "{shell.ok("user hash", stdin=password).strip()}"\nallow = ["write topic sales.*"]\n'

    first = '[topic."sales.eu"]\nretention.ms = "30d"\n[topic.old]\n' + user("first")
    second = 'cluster.revision = 2\n[topic."sales.eu"]\npartitions = 4\n"retention.ms" = 1\n' + user("second")
    with node.killed_at_exit():
        assert restart(first) == ({"old": 2, "sales.eu": 2}, ["first"], [])
        shell.ok("produce sales.eu", stdin="kept\n")
        shell.ok("topic delete old --yes")
        assert restart(first) == ({"sales.eu": 2}, ["first"], [])
        *state, [note] = restart(first + "[topic.forgotten]\n")
        assert (state, "other topics or users than revision 1" in note) == ([{"sales.eu": 2}, ["first"]], True)
        *state, [note] = restart(second)
        assert (state, "keeps its retention.ms, since 1 could delete records" in note) == ([{"sales.eu": 4}, ["second"]], True)
        assert restart(first)[:2] == ({"sales.eu": 4}, ["second"])
        assert "retention.ms = 2592000000" in shell.ok("topic describe sales.eu")
        assert shell.ok("consume sales.eu") == "kept\n"
        assert [(it["name"], it["pattern"]) for it in shell.json("acl list")] == [("sales.", "prefixed")]


def test_a_plain_password_is_refused_and_not_shown(pipit, tmp_path):
    for key in ("password", "password_hash"):
        (tmp_path / "site.toml").write_text(f'[user.till]\n{key} = "hunter2"\n')
        said = Shell(pipit).refused("config check", tmp_path / "site.toml", code=2)
        assert ("line 2" in said, "`pipit user hash`" in said, "hunter2" in said) == (True, True, False)


@pytest.fixture
def provision(pipit, tmp_path):
    def run(sheet, template=TEMPLATE):
        (tmp_path / "sites.csv").write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
        (tmp_path / "template.toml").write_text(template)
        result = Shell(pipit).run("provision", tmp_path / "sites.csv")
        return result, {path.parent.name: tomllib.loads(path.read_text()) for path in tmp_path.glob("sites/*/pipit.toml")}

    return run


def test_sites_keep_their_secrets_however_the_sheet_is_saved(provision, tmp_path):
    _, sites = provision(SHEET)
    assert sites["shop1"]["wifi"] == {"name": "Zürich shop", "country": "CH", "password": 'a "b", c\\d;'}
    assert (sites["shop2"]["cluster"]["name"], len({it["cluster"]["secret"] for it in sites.values()})) == ("shop2", 2)
    assert (tmp_path / "sites/shop1/pipit.toml").stat().st_mode & 0o077 == 0
    windows = SHEET.replace("\n", "\r\n")
    with_semicolons = 'Name;Town;wifi.password;\r\nshop1;Zürich;"a ""b"", c\\d;";\r\nShop2;Genève;12345678;\r\n;;;\r\n'
    with_tabs = 'Name\tTown\twifi.password\r\nshop1\tZürich\t"a ""b"", c\\d;"\r\nShop2\tGenève\t12345678'
    for saved in (
        b"Our shops\n\n" + with_semicolons.encode(),
        windows.encode("utf-8-sig"),
        windows.encode("cp1252"),
        with_semicolons.encode("cp1252"),
        with_tabs.encode("utf-16"),
    ):
        result, again = provision(saved)
        assert (again, "2 sites" in result.stderr, "0 new, 0 changed" in result.stderr) == (sites, True, True)
    result, more = provision(SHEET + "shop3,Bern,12345678\n", TEMPLATE + 'uplink = { bootstrap = "kafka.example.com", topics = ".*" }\n')
    assert "1 new, 2 changed" in result.stderr
    assert [(more[name]["cluster"], more[name]["uplink"]["prefix"]) for name in sites] == [
        (it["cluster"], f"{name}.") for name, it in sites.items()
    ]


def test_what_would_lock_clients_out_is_refused(provision, tmp_path):
    closed = 'cluster.size = 3\nkafka = { listen = "0.0.0.0", tls = true, allow_anonymous = false }\n'
    template = closed + 'tls.issuer = "{site-ca}"\nauth.admin_password = "a{{b}-{name}-cd"\n'
    _, sites = provision("name,User.Till.admin\nshop1,true\n", template)
    assert (sites["shop1"]["auth"]["admin_password"], list(sites["shop1"]["user"])) == ("a{b}-shop1-cd", ["Till"])
    shutil.rmtree(tmp_path / "sites/shop1.tls")
    for text, cause in {
        template: "its CA is gone",
        template.replace("{site-ca}", "gateway.pem"): "no card will have",
        template.replace("{{b}", "{hunter2}"): "write {{ for a brace",
        'cluster.size = 3\nkafka.listen = "0.0.0.0"\nuser.admin.admin = true\n': "nobody could log in",
    }.items():
        result, after = provision("name\nshop1\n", text)
        assert (after, cause in result.stderr, "hunter2" in result.stderr) == (sites, True, False), result.stderr


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (SHEET + "\nSHOP1,Bern,12345678\n", 'row 5: the name "shop1" is in row 2 too'),
        (SHEET + "shop3,Bern\n", 'row 4: it ends before the column "wifi.password"'),
        (SHEET + "shop3,,12345678\n", 'row 4: there is nothing in the column "Town"'),
        (SHEET + "shop3,Bern,short\n", "row 4: wifi.password cannot be used"),
        (SHEET + "../up,Bern,12345678\n", 'row 4: the name cannot be "../up"'),
        ("name,town,cluster.name\na,A,same\nb,B,same\n", "row 3: cluster.name is that of row 2 too"),
        ("name,town,cluster.secret\na,A,x\n", "row 1: each site gets a secret of its own"),
        (SHEET.replace("Town", "City"), 'row 2: there is no column "Town"'),
        (SHEET.replace("Name", "Site"), 'row 1: there is no column "name"'),
    ],
)
def test_a_mistake_names_its_row_and_nothing_is_written(provision, tmp_path, sheet, cause):
    result, _ = provision(sheet)
    assert (result.returncode, cause in result.stderr, (tmp_path / "sites").exists()) == (2, True, False), result.stderr
