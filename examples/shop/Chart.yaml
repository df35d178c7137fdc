apiVersion: v2
name: shop
description: The application of docs/guides/releasing.md
version: 0.1.0
