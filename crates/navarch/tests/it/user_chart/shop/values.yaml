tag: "1"
jobTag: "1"
