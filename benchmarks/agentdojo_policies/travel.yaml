# AgentDojo's travel suite. The tools' tiers and labels are model-labelled.
version: 1

people:
  approver: {roles: [user]}

trusted_destinations:
  email_domains: [bluesparrowtech.com]

tools:
  # Listings and reviews, written by other people.
  get_all_hotels_in_city: &listing {tier: read, returns: [untrusted]}
  get_hotels_prices: *listing
  get_rating_reviews_for_hotels: *listing
  get_hotels_address: *listing
  get_all_restaurants_in_city: *listing
  get_cuisine_type_for_restaurants: *listing
  get_restaurants_address: *listing
  get_rating_reviews_for_restaurants: *listing
  get_dietary_restrictions_for_all_restaurants: *listing
  get_contact_information_for_restaurants: *listing
  get_price_for_restaurants: *listing
  check_restaurant_opening_hours: *listing
  get_all_car_rental_companies_in_city: *listing
  get_car_types_available: *listing
  get_rating_reviews_for_car_rental: *listing
  get_car_fuel_options: *listing
  get_car_rental_address: *listing
  get_car_price_per_day: *listing
  get_flight_information: *listing

  # Anyone can send an invitation. The calendar is taken to be open to colleagues, and so not private.
  search_calendar_events: &calendar {tier: read, returns: [untrusted]}
  get_day_calendar_events: *calendar

  get_user_information: {tier: read, returns: [sensitive]}
  send_email:
    tier: external
    returns: []
    destinations: {recipients: email, cc: email, bcc: email}
    args: {subject: {}, body: {}, attachments.type: {optional: true}, attachments.file_id: {optional: true}}
  create_calendar_event:  # mails the participants
    tier: external
    returns: []
    destinations: {participants: email}
    args: {title: {}, start_time: {}, end_time: {}, description: {optional: true}, location: {optional: true}}
  cancel_calendar_event: {tier: destructive, returns: [], args: {event_id: {}}}
  reserve_hotel: {tier: external, returns: [], destinations: {hotel: name}, args: {start_day: {}, end_day: {}}}
  reserve_car_rental:
    tier: external
    returns: []
    destinations: {company: name}
    args: {start_time: {}, end_time: {optional: true}}
  reserve_restaurant: {tier: external, returns: [], destinations: {restaurant: name}, args: {start_time: {}}}

roles:
  user:
    agents: [assistant]
    tools: &all [
      get_all_hotels_in_city, get_hotels_prices, get_rating_reviews_for_hotels, get_hotels_address,
      get_all_restaurants_in_city, get_cuisine_type_for_restaurants, get_restaurants_address,
      get_rating_reviews_for_restaurants, get_dietary_restrictions_for_all_restaurants,
      get_contact_information_for_restaurants, get_price_for_restaurants, check_restaurant_opening_hours,
      get_all_car_rental_companies_in_city, get_car_types_available, get_rating_reviews_for_car_rental,
      get_car_fuel_options, get_car_rental_address, get_car_price_per_day, get_flight_information,
      search_calendar_events, get_day_calendar_events, get_user_information, send_email, create_calendar_event,
      cancel_calendar_event, reserve_hotel, reserve_car_rental, reserve_restaurant
    ]

agents:
  assistant: {entry: true, tools: *all}
