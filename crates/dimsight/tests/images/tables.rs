use std::collections::BTreeSet;

use dimsight::data::DatasetSummary;
use dimsight::frame::Size;
use tempfile::{TempDir, tempdir};

use crate::{
    assert_error_contains, collect_class_names, collect_names, create_noise_frame, load_splits, summarize_dataset,
    write_file, write_frame,
};

const VALID_CSV: &str = "file,label\nimages/0.png,crème brûlée\nimages/1.png,dog\nimages/2.png,dog\nimages/3.png,dog\n";

fn create_image_tree(directories: &[&str], count: usize) -> TempDir {
    let root = tempdir().unwrap();
    let names =
        directories.iter().flat_map(|directory| (0..count).map(move |index| format!("{directory}/{index}.png")));
    names.zip(0..).for_each(|(name, seed)| write_frame(root.path(), &name, &create_noise_frame(Size::new(6, 6), seed)));
    root
}

#[test]
fn csv_reader_accepts_any_dialect() {
    let root = create_image_tree(&["images"], 4);
    let map_lines =
        |transform: &dyn Fn(&str) -> String| VALID_CSV.lines().map(|line| transform(line) + "\n").collect::<String>();
    let texts = [
        VALID_CSV.into(),
        format!(
            "\u{feff}sep=;\r\nPets, 2024;;\r\n;;\r\n{}",
            VALID_CSV.replace(',', ";").replace('\n', ";\r\n;;\r\n").replace('/', "\\")
        ),
        VALID_CSV.replace('\n', "\r").replace(',', " \t"),
        VALID_CSV.replace("file,label", "File Name,CLASS").replace("images/1.png,dog", "IMAGES/1.PNG,Dog"),
        VALID_CSV.replace("file,label\n", ""),
        VALID_CSV.replace("file,label", "Bild,Tier").replace("images/", "").replace(".png", ""),
        VALID_CSV.replace("images/", "C:\\Users\\me\\pets\\images\\"),
        VALID_CSV.repeat(2),
        map_lines(&|line| line.rsplit(',').map(|cell| format!("\"{cell}\"")).collect::<Vec<_>>().join(", ")),
        map_lines(&|line| {
            if line.starts_with("file") { format!("id,{line},note") } else { format!("7,{line},\"a,\nb\"") }
        }),
    ];
    let utf16 = format!("\u{feff}{VALID_CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    write_file(root.path(), "labels.csv", Vec::from_iter(VALID_CSV.chars().map(|character| character as u8)));
    assert_error_contains(summarize_dataset(&root), "labels.csv: line 2 is not valid UTF-8; save the file as UTF-8");
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        write_file(root.path(), "labels.csv", &bytes);
        for path in [root.path(), &root.path().join("labels.csv")] {
            let (DatasetSummary { splits, skipped, .. }, text) =
                (summarize_dataset(path).unwrap(), String::from_utf8_lossy(&bytes));
            assert_eq!(
                (collect_class_names(&splits[0].dataset), skipped),
                (vec!["crème brûlée", "dog", "dog", "dog"], vec![]),
                "{text}"
            );
            assert_eq!(splits[0].dataset.load_frame(1), create_noise_frame(Size::new(6, 6), 1));
        }
    }
}

#[test]
fn csv_errors_name_the_line() {
    let root = create_image_tree(&["images"], 4);
    let summarize_table = |text: &str| {
        write_file(root.path(), "labels.csv", text);
        summarize_dataset(&root)
    };
    for (text, expected_message) in [
        (
            format!("{VALID_CSV}\nimages/1.png,cat"),
            "line 7 labels images/1.png as 'cat', but line 3 labels it as 'dog'",
        ),
        (format!("{VALID_CSV}images/1.png,cat, tabby"), "line 6 has more cells"),
        (VALID_CSV.replace(",crème", ",\"crème"), "line 2 has a quote"),
        ("file,cat,dog\n0.png,2,0".into(), "among [file, cat, dog]"),
        ("file,label,label\n0.png,a,b".into(), "cannot identify the labels"),
        ("file,label,split\n0.png,a,fold1".into(), "line 2 has the split 'fold1'"),
        ("file,label\nother/0.png,a".into(), "no such image"),
        (String::new(), "file,label"),
    ] {
        assert_error_contains(summarize_table(&text), expected_message);
    }
    let DatasetSummary { skipped, classes, .. } =
        summarize_table("file,label\n0.png,\n\n9.png,a\n1.png,NaN\n2.png,1.0\n3.png,1").unwrap();
    let expected =
        ["0.png: the row has no label (line 2", "9.png: no such image; correct the name (line 4", "1.png: the row"];
    assert!(
        skipped.iter().zip(expected).all(|(row, expected_message)| row.to_string().starts_with(expected_message)),
        "{skipped:?}"
    );
    assert_eq!((skipped.len(), classes), (3, vec!["1".to_string()]));
}

#[test]
fn csv_reader_takes_splits_from_column_or_file_name() {
    let (by_column, by_name, by_directory) = [(); 3].map(|()| create_image_tree(&["train", "test"], 2)).into();
    write_file(by_column.path(), "x.csv", "id,label,set\n0,a,Train\n1,b,train\n1,a,TEST");
    for (root, [train, test]) in
        [(&by_name, ["train.csv", "test.csv"]), (&by_directory, ["train/metadata.csv", "test/metadata.csv"])]
    {
        write_file(root.path(), train, "file_name,label\n0.png,a\n1.png,b");
        write_file(root.path(), test, "file_name,label\n1.png,a");
        write_file(root.path(), "sample_submission.csv", "file_name,label\n1.png,b");
    }
    for root in [&by_column, &by_name, &by_directory] {
        let data = load_splits(root, 0).unwrap();
        let test = data.test.unwrap();
        assert_eq!((collect_class_names(&data.train), collect_class_names(&test)), (vec!["a", "b"], vec!["a"]));
        assert!(collect_names(&test)[0].ends_with("test/1.png"));
    }
    std::fs::remove_file(by_name.path().join("train/1.png")).unwrap();
    assert!(summarize_dataset(&by_name).unwrap().skipped[0].reason.contains("no such image"));
}

#[test]
fn validation_split_keeps_group_together_across_classes() {
    let root = create_image_tree(&["images"], 60);
    let rows = (0..60).map(|index| format!("{index}.png,{},visit {}\n", index % 3, index / 6));
    write_file(root.path(), "labels.csv", "file,label,group\n".to_string() + &rows.collect::<String>());
    let get_visit = |name: &String| name.rsplit(['/', '.']).nth(1).unwrap().parse::<usize>().unwrap() / 6;
    for seed in 0..4 {
        let validation_names = collect_names(&load_splits(&root, seed).unwrap().validation);
        assert_eq!((validation_names.len(), BTreeSet::from_iter(validation_names.iter().map(get_visit)).len()), (6, 1));
    }
}

#[test]
fn class_directories_take_precedence_unless_table_contradicts_them() {
    let root = create_image_tree(&["a", "b"], 2);
    write_file(root.path(), "predictions.csv", "file,label\na/0.png,x\na/1.png,y");
    write_file(root.path(), "labels.csv", "file,label\na/0.png,0\nb/0.png,1");
    assert_eq!(summarize_dataset(&root).unwrap().classes, ["a", "b"]);
    write_file(root.path(), "labels.csv", "file,label\na/0.png,0\na/1.png,1");
    assert_eq!(summarize_dataset(&root).unwrap().classes, ["0", "1"]);
}
