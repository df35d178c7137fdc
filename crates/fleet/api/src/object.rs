//! What every stored object has in common: metadata, and an `apiVersion` and `kind` that follow from its type.

/// Declares a stored object. `kind` maps "has a namespace" to the object's [`crate::kinds::Kind`].
///
/// The object is written with its `apiVersion` and `kind`, and read whatever they say.
#[macro_export]
macro_rules! object {
    (
        $(#[doc = $doc:literal])*
        pub struct $name:ident { $($(#[$attribute:meta])* pub $field:ident: $type:ty,)* }
        kind = $kind:expr;
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, PartialEq, schemars::JsonSchema)]
        pub struct $name {
            /// The standard metadata.
            #[schemars(skip)]
            pub metadata: $crate::ObjectMeta,
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl $name {
            /// The object's name.
            pub fn name(&self) -> &str {
                self.metadata.name.as_deref().unwrap_or_default()
            }

            /// The object's namespace, or `None` if it is cluster-scoped.
            pub fn namespace(&self) -> Option<&str> {
                self.metadata.namespace.as_deref().filter(|namespace| !namespace.is_empty())
            }

            /// The object's namespace and name.
            pub fn key(&self) -> $crate::Key {
                $crate::Key::from(&self.metadata)
            }

            /// The object as an Event names it.
            pub fn subject(&self) -> $crate::Subject {
                $crate::Subject::new(self.api().gvk(), self.key(), self.metadata.uid.as_deref().unwrap_or_default())
            }

            /// Where the API serves this object.
            pub fn api(&self) -> &'static $crate::kinds::Kind {
                let kind: fn(bool) -> &'static $crate::kinds::Kind = $kind;
                kind(self.namespace().is_some())
            }

            /// The object's `kind`.
            pub fn kind(&self) -> &'static str {
                self.api().kind
            }

            /// The value of one label.
            pub fn label(&self, key: &str) -> Option<&str> {
                self.metadata.labels.as_ref()?.get(key).map(String::as_str)
            }

            /// All labels.
            pub fn labels(&self) -> &$crate::Labels {
                static NONE: $crate::Labels = $crate::Labels::new();
                self.metadata.labels.as_ref().unwrap_or(&NONE)
            }

            /// The value of one annotation.
            pub fn annotation(&self, key: &str) -> Option<&str> {
                self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
            }

            /// Whether deletion has been requested.
            pub fn is_terminating(&self) -> bool {
                self.metadata.deletion_timestamp.is_some()
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                map.serialize_entry("apiVersion", &self.api().api_version())?;
                map.serialize_entry("kind", self.kind())?;
                map.serialize_entry("metadata", &self.metadata)?;
                $(if stringify!($field) != "status" || !$crate::is_default(&self.$field) {
                    map.serialize_entry(stringify!($field), &self.$field)?;
                })*
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                // The type fields are named so that a search for misspelt fields does not report them.
                #[derive(serde::Deserialize)]
                #[serde(expecting = "an object")]
                struct Wire {
                    #[serde(rename = "apiVersion")]
                    _api_version: Option<String>,
                    #[serde(rename = "kind")]
                    _kind: Option<String>,
                    #[serde(default)]
                    metadata: $crate::ObjectMeta,
                    $($(#[$attribute])* $field: $type,)*
                }
                let wire = Wire::deserialize(deserializer)?;
                Ok(Self { metadata: wire.metadata, $($field: wire.$field,)* })
            }
        }
    };
}
