//! Stand-ins for what is costly in a binary that must stay within 5 MiB. The standard library's stable
//! sort takes about 5 KiB at each use, and `collect` into a `BTreeMap` or a `BTreeSet` is such a use.

/// A map for lookups that each request makes, by keys that no client chooses. It has no random seed,
/// so a simulation repeats, but its order means nothing.
pub type Table<K, V> = rustc_hash::FxHashMap<K, V>;

pub trait Gather: Iterator + Sized {
    /// `collect`, one item at a time.
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut all = C::default();
        all.extend(self);
        all
    }
}

impl<I: Iterator> Gather for I {}

/// A stable sort, for up to some hundreds of items.
pub fn sort_few<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for next in 1..items.len() {
        let own = key(&items[next]);
        let place = items[..next].partition_point(|item| key(item) <= own);
        (place..next).rev().for_each(|at| items.swap(at, at + 1));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn equal_items_keep_their_order() {
        let mut items = [31, 12, 30, 20, 11, 39, 10];
        super::sort_few(&mut items, |item| item / 10);
        assert_eq!(items, [12, 11, 10, 20, 31, 30, 39]);
    }
}
