//! Flags and values that several commands share.

use std::net::Ipv6Addr;

use super::client::Address;

const DEFAULT_PORT: u16 = 9092;
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(clap::Args)]
pub struct Bootstrap {
    /// Any broker of the cluster as HOST or HOST:PORT, or several with commas between
    #[arg(
        short = 'b',
        long = "bootstrap",
        env = "PIPIT_BOOTSTRAP",
        value_name = "ADDR",
        default_value = "127.0.0.1:9092",
        value_delimiter = ',',
        value_parser = address,
        global = true,
    )]
    pub addresses: Vec<Address>,
}

fn address(text: &str) -> Result<Address, String> {
    let text = text.trim();
    let unbracket = |host: &str| host.strip_prefix('[')?.strip_suffix(']').map(String::from);
    let (host, port) = match text.rsplit_once(':') {
        _ if text.contains("://") => return Err("leave out the scheme; write HOST:PORT".into()),
        Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
            let port = port.parse().ok().filter(|&port| port != 0);
            (host, port.ok_or("the port must be a number from 1 to 65535")?)
        }
        _ => (text, DEFAULT_PORT),
    };
    if host.is_empty() || host.contains(char::is_whitespace) {
        return Err("write HOST or HOST:PORT, with commas between several".into());
    }
    Ok(Address { host: unbracket(host).unwrap_or_else(|| host.into()), port })
}

pub fn topic_name(text: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_' | '-');
    let is_valid = (1..=MAX_TOPIC_NAME_BYTES).contains(&text.len())
        && text.chars().all(is_allowed)
        && !matches!(text, "." | "..");
    if is_valid {
        return Ok(text.into());
    }
    Err(format!("use 1 to {MAX_TOPIC_NAME_BYTES} ASCII letters, digits, '.', '_' and '-'"))
}

/// A tab is hard to type in a shell, so `\t` stands for one.
pub fn key_separator(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains('\n') {
        return Err(r"give one or more characters of a line, such as ',' or '\t'".into());
    }
    Ok(text.replace(r"\t", "\t"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_need_no_port() {
        for (typed, meant) in [
            ("gw1", "gw1:9092"),
            (" gw1.local:19092 ", "gw1.local:19092"),
            ("192.0.2.1", "192.0.2.1:9092"),
            ("::1", "[::1]:9092"),
            ("[::1]", "[::1]:9092"),
            ("[2001:db8::1]:1", "[2001:db8::1]:1"),
        ] {
            assert_eq!(address(typed).unwrap().to_string(), meant);
        }
        for wrong in ["", ":9092", "gw1:", "gw1:0", "gw1:65536", "kafka://gw1:9092", "gw1 gw2"] {
            assert!(address(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn topic_names_follow_kafkas_rules() {
        assert!(topic_name("site-4.sensor_1").is_ok());
        for wrong in ["", ".", "..", "a b", "a/b", "température", &"x".repeat(250)] {
            assert!(topic_name(wrong).is_err(), "{wrong:?}");
        }
    }
}
