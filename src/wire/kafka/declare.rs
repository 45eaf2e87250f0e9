//! The macro that turns a message's declaration into a struct, its two directions and its samples.

/// Declares structures of Kafka's protocol, with their fields in wire order:
///
/// ```text
/// name: Type,                       in every version
/// name: Type [3..] = -1,            from version 3; -1 in the others, and by default
/// name: Type [12.., tag 0],         a tagged field, sent only if it differs from its default
/// name: Option<T> [0.., null 7..],  null from version 7; before, `None` is sent as empty
/// ```
macro_rules! messages {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident $(<$lifetime:lifetime>)? {$(
            $(#[$field_attribute:meta])*
            $field:ident: $type:ty
            $([$versions:pat $(, tag $tag:literal)? $(, null $null:pat)?])?
            $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name $(<$lifetime>)? {
            $($(#[$field_attribute])* pub $field: $type,)*
        }

        impl $(<$lifetime>)? Default for $name $(<$lifetime>)? {
            fn default() -> Self {
                Self { $($field: messages!(@default $type $(, $default)?),)* }
            }
        }

        impl<'a> $crate::wire::kafka::Decode<'a> for $name $(<$lifetime>)? {
            fn decode(
                reader: &mut $crate::wire::kafka::Reader<'a>,
            ) -> Result<Self, $crate::wire::kafka::Malformed> {
                let mut this = Self::default();
                $(messages!(@read reader, this.$field
                    $(, $versions $(, tag $tag)? $(, null $null)?)?);)*
                reader.tagged_fields(&mut |_tag, _reader| {
                    $(messages!(@read_tagged _reader, _tag, this.$field
                        $(, $versions $(, $tag)?)?);)*
                    Ok(())
                })?;
                Ok(this)
            }
        }

        impl $(<$lifetime>)? $crate::wire::kafka::Sample for $name $(<$lifetime>)? {
            fn sample(rng: &mut fastrand::Rng, version: i16) -> Self {
                let mut this = Self::default();
                $(if true $(&& matches!(version, $versions))? {
                    this.$field = $crate::wire::kafka::Sample::sample(rng, version);
                    $($(if !matches!(version, $null) {
                        this.$field.get_or_insert_default();
                    })?)?
                })*
                this
            }
        }

        impl $(<$lifetime>)? $crate::wire::kafka::Encode for $name $(<$lifetime>)? {
            fn encode(&self, writer: &mut $crate::wire::kafka::Writer<'_>) {
                $(messages!(@write writer, self.$field
                    $(, $versions $(, tag $tag)? $(, null $null)?)?);)*
                messages!(@write_tagged writer, self, []
                    $($field (messages!(@default $type $(, $default)?)) [$($versions $(, $tag)?)?])*);
            }
        }
    )*};

    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };

    (@read $reader:ident, $place:expr) => { $place = $reader.read()? };
    (@read $reader:ident, $place:expr, $versions:pat, tag $tag:literal) => {};
    (@read $reader:ident, $place:expr, $versions:pat $(, null $null:pat)?) => {
        if matches!($reader.version(), $versions) {
            $place = $reader.read()?;
            $(if $place.is_none() && !matches!($reader.version(), $null) {
                return Err($crate::wire::kafka::Malformed::UnexpectedNull);
            })?
        }
    };

    (@read_tagged $reader:ident, $found:ident, $place:expr $(, $versions:pat)?) => {};
    (@read_tagged $reader:ident, $found:ident, $place:expr, $versions:pat, $tag:literal) => {
        if $found == $tag && matches!($reader.version(), $versions) {
            $place = $reader.read()?;
        }
    };

    (@write $writer:ident, $place:expr) => { $crate::wire::kafka::Encode::encode(&$place, $writer) };
    (@write $writer:ident, $place:expr, $versions:pat, tag $tag:literal) => {};
    (@write $writer:ident, $place:expr, $versions:pat) => {
        if matches!($writer.version(), $versions) {
            messages!(@write $writer, $place);
        }
    };
    (@write $writer:ident, $place:expr, $versions:pat, null $null:pat) => {
        if $place.is_none() && !matches!($writer.version(), $null) {
            messages!(@write $writer, $place.clone().unwrap_or_default(), $versions);
        } else {
            messages!(@write $writer, $place, $versions);
        }
    };

    // Walks the fields and keeps the tagged ones in the brackets.
    (@write_tagged $writer:ident, $this:ident, [$($kept:tt)*]
        $field:ident $default:tt [$versions:pat, $tag:literal] $($rest:tt)*
    ) => {
        messages!(@write_tagged $writer, $this, [$($kept)* ($field, $default, $versions, $tag)] $($rest)*)
    };
    (@write_tagged $writer:ident, $this:ident, $kept:tt
        $field:ident $default:tt $untagged:tt $($rest:tt)*
    ) => {
        messages!(@write_tagged $writer, $this, $kept $($rest)*)
    };
    (@write_tagged $writer:ident, $this:ident,
        [$(($field:ident, ($default:expr), $versions:pat, $tag:literal))*]
    ) => {{
        let _version = $writer.version();
        $writer.tagged_fields(&[$((
            $tag,
            (matches!(_version, $versions) && $this.$field != $default)
                .then_some(&$this.$field as &dyn $crate::wire::kafka::Encode),
        )),*]);
    }};
}

/// Lets a structure be null: a byte says whether it follows.
macro_rules! nullable {
    ($type:ty) => {
        impl<'a> $crate::wire::kafka::Decode<'a> for Option<$type> {
            fn decode(
                reader: &mut $crate::wire::kafka::Reader<'a>,
            ) -> Result<Self, $crate::wire::kafka::Malformed> {
                (reader.read::<i8>()? >= 0).then(|| reader.read()).transpose()
            }
        }

        impl<'a> $crate::wire::kafka::Encode for Option<$type> {
            fn encode(&self, writer: &mut $crate::wire::kafka::Writer<'_>) {
                if self.is_some() { 1_i8 } else { -1 }.encode(writer);
                self.iter().for_each(|present| present.encode(writer));
            }
        }
    };
}

pub(crate) use {messages, nullable};
