//! The `[host]` and `[wifi]` settings of the SD image, and the system's files that they become.

use std::net::IpAddr;
use std::num::NonZeroU32;

use ring::pbkdf2;

use super::values::{self, Parsed};

/// Fixed by IEEE 802.11i.
const WPA_ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

#[derive(Default, PartialEq)]
pub struct Host {
    pub name: Option<String>,
    pub ssh_keys: Vec<String>,
    /// With the length of its network's prefix.
    pub address: Option<(IpAddr, u8)>,
    pub gateway: Option<IpAddr>,
    pub dns: Vec<IpAddr>,
    pub wifi_name: Option<String>,
    pub wifi_password: Option<String>,
    pub wifi_country: Option<String>,
}

pub fn is_host_key(key: &str) -> bool {
    key.starts_with("host.") || key.starts_with("wifi.")
}

pub fn name(text: &str) -> Parsed<String> {
    let is_label = (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && text.trim_matches('-') == text;
    let expected = "give up to 63 letters, digits and inner hyphens, such as \"gw1\"";
    is_label.then(|| text.to_ascii_lowercase()).ok_or_else(|| expected.to_owned())
}

/// Each key's type and body. Comments are dropped, so a list may be joined in any way.
pub fn ssh_keys(text: &str) -> Parsed<Vec<String>> {
    if text.contains("PRIVATE KEY") || text.contains("Private-Lines") {
        return Err("that is a private key; give the line in the .pub file instead".to_owned());
    }
    let words: Vec<&str> = values::list(text).collect();
    let is_key = |pair: &&[&str]| {
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| pair[0].starts_with(kind))
            && pair[1].len() >= 68
            && pair[1].len().is_multiple_of(4)
            && pair[1].starts_with("AAAA")
            && pair[1].chars().all(is_base64)
    };
    let keys: Vec<String> = words.windows(2).filter(is_key).map(|pair| pair.join(" ")).collect();
    if keys.is_empty() || keys.len() < words.iter().filter(|word| word.starts_with("AAAA")).count()
    {
        return Err("give the whole line in a .pub file, such as \"ssh-ed25519 AAAA…\"".to_owned());
    }
    Ok(keys)
}

pub fn ip(text: &str) -> Parsed<IpAddr> {
    text.parse().map_err(|_| "give an IP address, such as \"192.0.2.1\"".to_owned())
}

pub fn address(text: &str) -> Parsed<(IpAddr, u8)> {
    let parsed = text.split_once('/').and_then(|(ip, bits)| {
        let (ip, bits): (IpAddr, u8) = (ip.trim().parse().ok()?, bits.trim().parse().ok()?);
        (1..=if ip.is_ipv4() { 32 } else { 128 }).contains(&bits).then_some((ip, bits))
    });
    let expected = "give an address and its network's prefix length, such as \"192.0.2.11/24\"";
    parsed.ok_or_else(|| expected.to_owned())
}

pub fn wifi_name(text: &str) -> Parsed<String> {
    let fits = (1..=32).contains(&text.len());
    fits.then(|| text.to_owned()).ok_or_else(|| "a network's name has 1 to 32 bytes".to_owned())
}

pub fn wifi_password(text: &str) -> Parsed<String> {
    let is_key = text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
    let fits = is_key || (8..=63).contains(&text.len());
    let expected = "give 8 to 63 characters, or leave it out for an open network";
    fits.then(|| text.to_owned()).ok_or_else(|| expected.to_owned())
}

pub fn country(text: &str) -> Parsed<String> {
    let code = text.to_ascii_uppercase();
    let is_code = code.len() == 2 && code.chars().all(|c| c.is_ascii_uppercase()) && code != "UK";
    let expected = "give a country's two-letter ISO code, such as \"GB\" or \"US\"";
    is_code.then_some(code).ok_or_else(|| expected.to_owned())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn lines<T: std::fmt::Display>(start: &str, values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| format!("{start}{value}\n")).collect()
}

impl Host {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.wifi_name.is_none() && self.wifi_password.is_some() {
            return Err("wifi.password is set without wifi.name; add the network's name".to_owned());
        }
        if self.address.is_none() && (self.gateway.is_some() || !self.dns.is_empty()) {
            return Err("host.gateway and host.dns go with a fixed address; add host.address, or leave them out for DHCP".to_owned());
        }
        if let (Some((IpAddr::V4(own), bits)), Some(IpAddr::V4(gateway))) =
            (self.address, self.gateway)
            && (own.to_bits() ^ gateway.to_bits()).leading_zeros() < bits.into()
        {
            return Err(format!(
                "host.gateway {gateway} is outside the network of host.address {own}/{bits}; give your router's address, or leave it out"
            ));
        }
        Ok(())
    }

    /// The name and the text of each file that these settings call for.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let files = [
            ("hostname", lines("", &self.name)),
            ("authorized_keys", lines("", &self.ssh_keys)),
            ("fixed.network", self.fixed_network().unwrap_or_default()),
            ("wpa_supplicant.conf", self.wpa_supplicant().unwrap_or_default()),
        ];
        files.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }

    fn fixed_network(&self) -> Option<String> {
        let (ip, bits) = self.address?;
        let interface = if self.wifi_name.is_some() { "wlan0" } else { "eth0" };
        Some(format!(
            "[Match]\nName={interface}\n\n[Network]\nMulticastDNS=yes\nAddress={ip}/{bits}\n{}{}",
            lines("Gateway=", self.gateway),
            lines("DNS=", &self.dns)
        ))
    }

    /// In hexadecimal, since that format has no way to quote every character.
    fn wpa_supplicant(&self) -> Option<String> {
        let name = self.wifi_name.as_ref()?.as_bytes();
        let security = match &self.wifi_password {
            None => "key_mgmt=NONE".to_owned(),
            Some(key) if key.len() == 64 => format!("psk={key}"),
            Some(password) => {
                let (algorithm, mut key) = (pbkdf2::PBKDF2_HMAC_SHA1, [0; 32]);
                pbkdf2::derive(algorithm, WPA_ROUNDS, name, password.as_bytes(), &mut key);
                format!("psk={}", hex(&key))
            }
        };
        let country = lines("country=", &self.wifi_country);
        Some(format!("{country}network={{\nssid={}\nscan_ssid=1\n{security}\n}}\n", hex(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

    #[test]
    fn the_wifi_key_is_the_one_in_the_standards_example() {
        let (wifi_name, wifi_password) = (Some("IEEE".into()), Some("password".into()));
        let text = Host { wifi_name, wifi_password, ..Host::default() }.wpa_supplicant().unwrap();
        assert!(text.contains("ssid=49454545\n"));
        let key = "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e";
        assert!(text.contains(&format!("psk={key}\n")));
    }

    #[test]
    fn ssh_keys_are_found_among_comments_and_none_is_dropped_unnoticed() {
        assert_eq!(ssh_keys(&format!("{KEY} me, at home,{KEY}\n")).unwrap(), [KEY, KEY]);
        let cut = &KEY[..KEY.len() - 3];
        for wrong in ["", cut, &format!("{KEY} {cut}"), "-----BEGIN OPENSSH PRIVATE KEY-----"] {
            assert!(ssh_keys(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_fixed_address_is_for_wifi_if_there_is_one() {
        let mut host = Host { address: address("192.0.2.11/24").ok(), ..Host::default() };
        assert!(host.fixed_network().unwrap().contains("Name=eth0\n"));
        host.wifi_name = Some("shop".into());
        assert!(host.fixed_network().unwrap().contains("Name=wlan0\n"));
        assert!(address("192.0.2.11").is_err() && address("192.0.2.11/33").is_err());
    }
}
