//! Numbers and lists as people read them.

/// Of a long list. JSON has them all.
const SHOWN_MAX: usize = 8;

/// "1 record", "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// In powers of 1000, as cards are sold.
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog10() / 3).min(4);
    let (unit, name) = (1000_u64.pow(power), ["B", "kB", "MB", "GB", "TB"][power as usize]);
    match bytes / unit {
        whole @ 0..10 if power > 0 => format!("{whole}.{} {name}", bytes % unit * 10 / unit),
        whole => format!("{whole} {name}"),
    }
}

/// The first few, and how many more there are.
pub fn listed(items: &mut dyn Iterator<Item = String>) -> String {
    let shown = items.take(SHOWN_MAX).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A dash for what is not known.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("-".to_owned(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_two_figures_at_least() {
        assert_eq!(
            [0, 999, 1000, 1_590_000, 32_000_000_000, u64::MAX].map(size),
            ["0 B", "999 B", "1.0 kB", "1.5 MB", "32 GB", "18446744 TB"]
        );
    }
}
