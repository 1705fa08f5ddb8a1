//! Column types, the same for every backend.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "most variants say all in their names")]
pub enum Type {
    /// Not declared: the values say what they are.
    Any,
    Bool,
    Int {
        bits: u8,
        signed: bool,
    },
    Decimal {
        precision: u16,
        scale: i16,
    },
    /// An exact number of any length.
    Numeric,
    Real,
    Double,
    Text(Length),
    Bytes(Length),
    Date,
    /// The three times carry the digits of their fraction.
    Time(u8),
    Timestamp(u8),
    /// A timestamp with a zone.
    Instant(u8),
    Uuid,
    Json,
    Enum(Arc<[String]>),
    /// Any choice of the labels, joined by commas.
    Set(Arc<[String]>),
    /// In PostgreSQL's text form.
    Array(Box<Type>),
    /// Known only to its backend, and carried as that backend's text.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Unlimited,
    /// In characters for text.
    AtMost(u32),
    AtMostBytes(u32),
    /// Shorter values are padded: text with spaces, which mean nothing, and bytes with zeros.
    Fixed(u32),
}

impl Type {
    pub(crate) const BIGINT: Self = Self::Int { bits: 64, signed: true };
    pub(crate) const TEXT: Self = Self::Text(Length::Unlimited);
    pub(crate) const BYTES: Self = Self::Bytes(Length::Unlimited);
    pub(crate) const TIMESTAMP: Self = Self::Timestamp(6);

    pub(crate) const fn int(bits: u8) -> Self {
        Self::Int { bits, signed: true }
    }

    pub(crate) fn is_exact_number(&self) -> bool {
        matches!(self, Self::Int { .. } | Self::Decimal { .. } | Self::Numeric)
    }

    pub(crate) fn is_number(&self) -> bool {
        self.is_exact_number() || matches!(self, Self::Real | Self::Double)
    }

    pub(crate) fn is_moment(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::Instant(_))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = |digits: &u8| if *digits == 6 { String::new() } else { format!("({digits})") };
        match self {
            Self::Int { bits, signed } => write!(f, "{}int{bits}", if *signed { "" } else { "u" }),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Text(Length::AtMost(n)) => write!(f, "varchar({n})"),
            Self::Text(Length::Fixed(n)) => write!(f, "char({n})"),
            Self::Time(n) => write!(f, "time{}", digits(n)),
            Self::Timestamp(n) => write!(f, "timestamp{}", digits(n)),
            Self::Instant(n) => write!(f, "timestamptz{}", digits(n)),
            Self::Array(element) => write!(f, "{element}[]"),
            Self::Any => f.write_str("any"),
            Self::Bool => f.write_str("boolean"),
            Self::Numeric => f.write_str("numeric"),
            Self::Real => f.write_str("real"),
            Self::Double => f.write_str("double"),
            Self::Text(_) | Self::Other => f.write_str("text"),
            Self::Bytes(_) => f.write_str("bytes"),
            Self::Date => f.write_str("date"),
            Self::Uuid => f.write_str("uuid"),
            Self::Json => f.write_str("json"),
            Self::Enum(_) => f.write_str("enum"),
            Self::Set(_) => f.write_str("set"),
        }
    }
}

/// A kind of backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Sqlite,
    Duckdb,
    Postgres,
    Mysql,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    Integer,
    Real,
    Numeric,
    Text,
    None,
}

/// How a text file spells its numbers and dates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notation {
    /// Unknown if neither an option nor the file settles it.
    pub decimal: Option<char>,
    /// Whether `1.234` is taken to have decimals while `decimal` is unknown.
    pub point_by_default: bool,
    pub date_format: Option<String>,
    /// For dates such as `13/04/2026`, where the column shows which part is the day.
    pub day_first: Option<bool>,
}

impl Notation {
    /// Whether `1.234` is known to have decimals.
    pub fn has_point(&self) -> bool {
        self.decimal.map_or(self.point_by_default, |sign| sign == '.')
    }
}

/// How a column keeps its values, which decides what it can hold beyond what its type says.
#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Typed,
    /// Typed, but text cannot hold NUL.
    Postgres,
    /// Typed, but without NaN, infinities or years past 9999, and with dates that do not exist.
    Mysql,
    Sqlite {
        affinity: Affinity,
        strict: bool,
    },
    /// Every value is text, as in CSV.
    Text(Notation),
    /// Every value has a kind of its own, as in JSON.
    Document(Notation),
    /// Cells of a spreadsheet.
    Sheet(Notation),
}

impl Storage {
    /// Keeps of the notation only what also holds for `other`, the same column in another file.
    pub fn agree_with(&mut self, other: &Self) {
        if let (Self::Text(own) | Self::Sheet(own), Some(other)) = (self, other.notation()) {
            own.point_by_default = own.has_point() && other.has_point();
            own.decimal = own.decimal.filter(|_| own.decimal == other.decimal);
            own.day_first = own.day_first.filter(|_| own.day_first == other.day_first);
        }
    }

    pub fn notation_mut(&mut self) -> Option<&mut Notation> {
        match self {
            Self::Text(notation) | Self::Document(notation) | Self::Sheet(notation) => Some(notation),
            _ => None,
        }
    }

    pub fn notation(&self) -> Option<&Notation> {
        match self {
            Self::Text(notation) | Self::Document(notation) | Self::Sheet(notation) => Some(notation),
            _ => None,
        }
    }
}

/// A column of a table or a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// As its table or query spells it.
    pub name: String,
    /// The same for all backends.
    pub ty: Type,
    pub(crate) storage: Storage,
    /// Its backend, and that one's name of the type.
    pub(crate) native: Option<(Family, String)>,
    /// False if the column is known to hold no NULL.
    pub nullable: bool,
    /// In the backend's SQL.
    pub(crate) default: Option<String>,
    /// Computed by the backend, and never written.
    pub(crate) generated: bool,
    /// Numbered by the backend when an insert leaves it out.
    pub(crate) automatic: bool,
    /// A row's physical address, such as `rowid`: no column to the user.
    pub(crate) hidden: bool,
    /// Only the backend can say in which form it keeps a value of this type.
    pub(crate) opaque: bool,
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            opaque: matches!(ty, Type::Other | Type::Array(_)),
            ty,
            storage: Storage::Typed,
            native: None,
            nullable: true,
            default: None,
            generated: false,
            automatic: false,
            hidden: false,
        }
    }

    pub(crate) fn stored(self, storage: Storage, family: Family, native: impl Into<String>) -> Self {
        Self { storage, native: Some((family, native.into())), ..self }
    }

    pub(crate) fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub(crate) fn not_null(self) -> Self {
        Self { nullable: false, ..self }
    }

    pub(crate) fn native_in(&self, family: Family) -> Option<&str> {
        self.native.as_ref().filter(|(own, _)| *own == family).map(|(_, name)| name.as_str())
    }

    /// The type as its own backend spells it.
    pub fn type_name(&self) -> String {
        match &self.native {
            Some((_, name)) if !name.is_empty() => name.clone(),
            _ => self.ty.to_string(),
        }
    }

    /// Whether it may hold exact numbers longer than the query engine's.
    pub(crate) fn is_unbounded_number(&self) -> bool {
        matches!(self.ty, Type::Numeric | Type::Decimal { precision: 39.., .. } | Type::Decimal { scale: ..0, .. })
    }

    /// Whether a value may be of another type than the column declares.
    pub(crate) fn is_loose(&self) -> bool {
        match self.storage {
            Storage::Typed => self.ty == Type::Any,
            Storage::Postgres => false,
            Storage::Mysql => self.ty.is_moment() || matches!(self.ty, Type::Time(_)),
            _ => true,
        }
    }
}
