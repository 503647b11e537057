mod attention;
mod bundles;
mod bytes;
mod coded;
mod edges;
mod exact;
mod filters;
mod halves;
mod images;
mod products;
mod random;
mod rows;
mod scalars;
mod sizes;
mod symbols;
mod tensor_attention;
mod tensor_cores;
mod types;
mod unfused;
mod variants;
mod views;
mod windows;

use crate::case::Case;

pub fn all() -> Vec<Case> {
    let groups = [
        ("scalars", scalars::cases()),
        ("exact", exact::cases()),
        ("views", views::cases()),
        ("rows", rows::cases()),
        ("products", products::cases()),
        ("windows", windows::cases()),
        ("filters", filters::cases()),
        ("images", images::cases()),
        ("attention", attention::cases()),
        ("unfused", unfused::cases()),
        ("types", types::cases()),
        ("variants", variants::cases()),
        ("halves", halves::cases()),
        ("tensor cores", tensor_cores::cases()),
        ("tensor attention", tensor_attention::cases()),
        ("coded", coded::cases()),
        ("bundles", bundles::cases()),
        ("bytes", bytes::cases()),
        ("edges", edges::cases()),
        ("symbols", symbols::cases()),
        ("sizes", sizes::cases()),
        ("random", random::cases()),
    ];
    let named = |(group, cases): (_, Vec<Case>)| cases.into_iter().map(move |it| it.within(group));
    groups.into_iter().flat_map(named).collect()
}
