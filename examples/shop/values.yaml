# The application's version: the tag of its images, and the name of its migration.
version: "1.0"
# Another tag for the API alone. On `navarch up`, an image tagged `broken` never starts.
apiTag: ""
