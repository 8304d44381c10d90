//! A walk through a serde value, to refuse one that would not come back as it is.

use serde::{
    Serialize, Serializer,
    de::value::Error,
    ser::{self, Error as _},
};

/// A decoder calls itself for each level, so a much deeper value could overflow its stack.
pub const MOST_LEVELS: usize = 200;

pub fn inspect<V: Serialize + ?Sized>(value: &V) -> Result<(), Error> {
    value.serialize(Inspector { depth: 0, is_in_some: false })
}

/// Stands at one part of the value.
#[derive(Clone, Copy)]
struct Inspector {
    depth: usize,
    /// Whether nothing but a `Some` is written around this part.
    is_in_some: bool,
}

impl Inspector {
    #[inline]
    fn part<V: Serialize + ?Sized>(self, part: &V) -> Result<(), Error> {
        if self.depth == MOST_LEVELS {
            let cure = "store it as a flat list";
            return Err(Error::custom(format!("it is nested over {MOST_LEVELS} deep; {cure}")));
        }
        part.serialize(Self { depth: self.depth + 1, is_in_some: false })
    }

    #[inline]
    fn nothing(self) -> Result<(), Error> {
        if self.is_in_some {
            return Err(Error::custom(
                "it holds a Some(None) or a Some(()), which would come back as None; use an enum",
            ));
        }
        Ok(())
    }
}

/// Methods of `Serializer` that ignore their arguments, and all do the same.
macro_rules! methods {
    ($output:ty = $result:expr; $($name:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $name(self $(, _: $argument)*) -> Result<$output, Error> {
            $result(self)
        }
    )*};
}

type Name = &'static str;

impl Serializer for Inspector {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! { () = |_| Ok(());
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }
    methods! { () = Self::nothing; serialize_none() serialize_unit() }
    methods! { Self = Ok;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<(), Error> {
        value.serialize(Self { is_in_some: true, ..self })
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(
        self,
        _: Name,
        value: &V,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<V>(self, _: Name, _: u32, _: Name, value: &V) -> Result<(), Error>
    where
        V: Serialize + ?Sized,
    {
        self.part(value)
    }
}

/// The traits for values with parts, whose methods differ only in name.
macro_rules! compounds {
    ($($compound:ident: $($method:ident($($key:ty)?))*;)*) => {$(
        impl ser::$compound for Inspector {
            type Ok = ();
            type Error = Error;

            $(#[inline]
            fn $method<V: Serialize + ?Sized>(&mut self, $(_: $key,)? part: &V) -> Result<(), Error> {
                self.part(part)
            })*

            #[inline]
            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}
