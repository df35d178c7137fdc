apiVersion: v2
name: shop
description: The application of docs/releasing.md
version: 0.1.0
