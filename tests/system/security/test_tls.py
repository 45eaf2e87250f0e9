"""TLS on a listener: with pipit's own CA, and with what openssl makes."""

import json
import platform
import ssl
import stat
import subprocess

import pytest

from rig.access import CLUSTER, DESCRIBE, Acl, acl_filter, add_acls
from rig.calls import call
from rig.clock import YEAR_SECONDS, WallClock
from rig.pipit import Node, clean_env, run, running_node
from rig.ports import reserve_port
from rig.secure import LISTENERS
from rig.waiting import wait_for
from rig.wire import Connection

VERSIONS = (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
OPEN_TLS = {"tls": {"tls": "true"}}
P256 = "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"
FOR_LOOPBACK = "-addext subjectAltName=IP:127.0.0.1"


@pytest.fixture
def openssl(tmp_path):
    def run_it(words, *more):
        return subprocess.run(["openssl", *words.split(), *more], cwd=tmp_path, capture_output=True, check=True).stdout

    return run_it


@pytest.fixture
def issue(openssl, authority, tmp_path):
    def issued(name, subject, options=""):
        """NAME.pem and NAME.key, from the site's root, for 30 days. Without options it is of version 1, as in most recipes."""
        openssl(f"{P256} -out {name}.key")
        openssl(f"req -new -utf8 -multivalue-rdn -key {name}.key -out {name}.csr {options} -subj", subject)
        signing = f"-CA {authority.ca} -CAkey {authority.folder}/ca-key.pem -copy_extensions copy"
        openssl(f"x509 -req -in {name}.csr -days 30 -out {name}.pem {signing}")
        return tmp_path / f"{name}.pem", tmp_path / f"{name}.key"

    return issued


def trusting(ca, identity=None, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context(cafile=ca)
    context.minimum_version = context.maximum_version = version
    if identity:
        context.load_cert_chain(*identity)
    return context


def is_served(address, context):
    try:
        with Connection(address, context) as connection:
            return call(connection, "ApiVersions", 0)["error_code"] == 0
    except (ssl.SSLError, ConnectionError):
        return False


def attempt(pipit, *arguments):
    return subprocess.run([*pipit, *arguments], capture_output=True, text=True, env=clean_env())


def test_a_sites_files_are_private_and_never_replaced(pipit, authority):
    authority.client("press-7")
    files = {file: file.read_bytes() for file in authority.folder.iterdir()}
    private = {file.name for file in files if stat.S_IMODE(file.stat().st_mode) == 0o600}
    assert private >= {"ca-key.pem", "gateway.pem", "press-7-key.pem"}
    for name in ("press-7", "../press-8", "a/b", "CA", "gateway", "press-7-key", ""):
        assert attempt(pipit, "tls", "client", authority.folder, name).returncode == (1 if name == "press-7" else 2)
    del files[authority.ca]
    authority.ca.unlink()
    assert "exists already" in attempt(pipit, "tls", "init", authority.folder).stderr
    assert {file: file.read_bytes() for file in authority.folder.iterdir()} == files


def test_a_node_is_certified_at_any_address_and_under_its_advertised_name(pipit, authority, tmp_path):
    port = reserve_port()
    listener = {"listen": f"0.0.0.0:{port}", "advertise": "gw1.example:9092", "tls": "true", "allow_anonymous": "false"}
    with running_node(pipit, tmp_path, authority.settings, listeners={"tls": listener}):
        for version, host in zip(VERSIONS, ("127.0.0.2", "127.0.0.3"), strict=True):
            context = trusting(authority.ca, version=version)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            with Connection(f"{host}:{port}", context) as connection:
                assert call(connection, "ApiVersions", 0)["error_code"] == 0
                assert {("DNS", "gw1.example"), ("DNS", "localhost")} <= set(connection.socket.getpeercert()["subjectAltName"])


@pytest.mark.parametrize(
    ("making", "saving"),
    [
        ("genrsa 2048", "pkey"),
        ("genrsa 2048", "rsa -traditional"),
        ("ecparam -genkey -name prime256v1", None),
        ("ecparam -genkey -name secp384r1", "pkey"),
        (P256, "ec -no_public"),
        ("genpkey -algorithm ed25519", None),
    ],
)
def test_each_form_of_key_serves_and_issues(pipit, openssl, tmp_path, making, saving):
    key, certificate = tmp_path / "key.pem", tmp_path / "self-signed.pem"
    key.write_bytes(openssl(making))
    openssl(f"req -x509 -key {key} -subj /CN=gw1 {FOR_LOOPBACK} -out {certificate}")
    if saving:
        key.write_bytes(openssl(f"{saving} -in {key}").replace(b"\n", b"\r\n"))
    for setting in ("tls.certificate", "tls.issuer"):
        with running_node(pipit, tmp_path, {setting: certificate, "tls.key": key}, listeners=OPEN_TLS) as node:
            assert all(is_served(node.listeners["tls"], trusting(certificate, version=version)) for version in VERSIONS)
            assert json.loads(run(pipit, "cluster", "status", "--json", "-b", node.listeners["tls"], "--ca", str(certificate)))["nodes"]


def test_a_wrong_key_is_explained_at_the_start_and_by_a_check(pipit, openssl, issue, tmp_path):
    certificate, _ = issue("server", "/CN=gw1", FOR_LOOPBACK)
    key, settings = tmp_path / "wrong.key", tmp_path / "pipit.toml"
    settings.write_text(f"[kafka]\nlisten = '127.0.0.1:{reserve_port()}'\ntls = true\n[tls]\ncertificate = '{certificate}'\nkey = '{key}'")
    for making, cause in [
        (P256, "no certificate in it belongs to the key"),
        ("pkey -in server.key -aes128 -passout pass:secret", "encrypted"),
        ("ec -in server.key -aes128 -passout pass:secret", "encrypted"),
        ("pkey -in server.key -outform der", "not PEM"),
        ("ecparam -genkey -name secp521r1", "unsupported kind"),
    ]:
        key.write_bytes(openssl(making))
        for command in (["config", "check"], ["serve", "--data-dir", tmp_path / "data", "--config"]):
            result = attempt(pipit, *command, settings)
            assert (result.returncode != 0, cause in result.stderr, f"tls.key ({key})" in result.stderr) == (True,) * 3, result.stderr


def test_new_files_are_taken_up_and_bad_ones_are_not(pipit, authority, issue, tmp_path):
    def subject():
        with Connection(address, authority.context()) as connection:
            return str(connection.socket.getpeercert()["subject"])

    certificate, key = issue("old", "/CN=old", FOR_LOOPBACK)
    new_certificate, new_key = issue("new", "/CN=new", FOR_LOOPBACK)
    with running_node(pipit, tmp_path, {"tls.certificate": certificate, "tls.key": key}, listeners=OPEN_TLS) as node:
        address = node.listeners["tls"]
        with Connection(address, authority.context()) as early:
            call(early, "Metadata", 1, topics=[])
            new_certificate.replace(certificate)
            wait_for("the warning", lambda: "earlier TLS files stay in use" in node.log.read_text())
            assert "'old'" in subject()
            new_key.replace(key)
            wait_for("the new certificate", lambda: "'new'" in subject())
            assert call(early, "Metadata", 1, topics=[])["brokers"]


def test_a_clients_subject_is_its_name_as_in_kafka(secure_node, authority, issue):
    """The long name is what Java's X500Principal makes of that subject."""

    def may_list_acls(identity, version):
        with Connection(secure_node.listeners["certified"], trusting(authority.ca, identity, version)) as connection:
            return call(connection, "DescribeAcls", 3, **acl_filter())["error_code"] == 0

    odd = issue("odd", "/C=DE/O=Müller, Söhne/OU=line 2+CN=press/emailAddress=a@b", "-addext extendedKeyUsage=clientAuth")
    for identity, name in [
        (authority.client("press-7"), "CN=press-7"),
        (issue("first", "/O=site/CN=version 1"), "CN=version 1,O=site"),
        (odd, r"1.2.840.113549.1.9.1=#1603614062,CN=press+OU=line 2,O=Müller\, Söhne,C=DE"),
    ]:
        assert not may_list_acls(identity, ssl.TLSVersion.TLSv1_3)
        add_acls(secure_node.address, f"User:{name}", Acl(DESCRIBE, CLUSTER))
        assert all(may_list_acls(identity, version) for version in VERSIONS)


def test_a_certificate_from_anyone_but_the_root_is_refused(secure_node, authority, openssl, issue, tmp_path):
    gateway, (_, key) = authority.folder / "gateway.pem", issue("real", "/CN=admin")
    root_name = openssl(f"x509 -in {authority.ca} -noout -subject -nameopt compat").decode().strip().removeprefix("subject=")
    openssl(f"req -x509 -key {key} -out namesake.pem -subj", root_name)
    (tmp_path / "client.cnf").write_text("extendedKeyUsage=clientAuth")
    forged = tmp_path / "forged.pem"
    for signer in (f"-CA {gateway}", f"-CA namesake.pem -CAkey {key}"):
        for extensions in ("", "-extfile client.cnf"):
            forged.write_bytes(openssl(f"x509 -req -in real.csr {signer} {extensions}") + openssl(f"x509 -in {gateway}"))
            assert not any(is_served(secure_node.listeners["certified"], trusting(authority.ca, (forged, key), each)) for each in VERSIONS)
    assert not any(is_served(secure_node.listeners["certified"], trusting(authority.ca, None, each)) for each in VERSIONS)


def test_pipits_certificates_work_at_any_date_and_others_expire(pipit, authority, issue, tmp_path):
    """Under qemu, so that the clock holds however the broker asks the kernel for the date."""
    emulated = [f"qemu-{platform.machine()}", "-U", "LD_PRELOAD", *pipit]
    node = Node(emulated, tmp_path, settings=authority.settings, listeners={"certified": LISTENERS["certified"]})
    clock, address = WallClock(node), node.listeners["certified"]
    ours, theirs = authority.context("press-7"), trusting(authority.ca, issue("theirs", "/CN=theirs"))
    clock.set_to_1970()
    with node.killed_at_exit():
        node.start()
        assert (clock.year(), is_served(address, ours)) == (1970, True)
        clock.shift(60)
        assert (is_served(address, ours), is_served(address, theirs)) == (True, True)
        clock.shift(30 * YEAR_SECONDS)
        assert (is_served(address, ours), is_served(address, theirs)) == (True, False)
